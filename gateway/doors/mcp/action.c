#include "gateway/doors/mcp/action.h"

#include <inttypes.h>

#include "gateway/base/fields.h"
#include "gateway/doors/mcp/labels.h"
#include "gateway/session/files.h"
#include "gateway/session/snapshot.h"
#include "sandbox/smallfile.h"

void gw_mcp_action_end(gw_mcp_action *action, const gw_error *error)
{
    if (error) {
        action->content.failed = true;
        gw_mcp_content_say(&action->content, "%s", error->message);
    }
    action->done(action->context);
}

static gw_mcp_shrinker *shrinker_for(gw_mcp_action *self, void (*done)(void *context))
{
    self->shrinker = (gw_mcp_shrinker){.session = self->session,
                                       .caller = &self->caller,
                                       .content = &self->content,
                                       .done = done,
                                       .context = self};
    return &self->shrinker;
}

static void show_cell(void *context)
{
    gw_mcp_action *self = context;
    gw_mcp_content_add_cell(&self->content, kp_buffer_span(&self->held), self->arguments.timeout_s);
    gw_mcp_action_end(self, NULL);
}

static void on_cell(void *context, const gw_cell *cell)
{
    gw_mcp_action *self = context;
    self->cell = NULL;
    gw_cell_write_result(cell, &self->held);
    gw_cell_status status = gw_cell_status_of(cell);
    /* Nobody waits for a cancelled cell, and a command would start a dead sandbox again. */
    if (status == GW_CELL_INTERRUPTED || gw_session_state(self->session) == GW_DEAD)
        show_cell(self);
    else
        gw_mcp_shrink_outputs(shrinker_for(self, show_cell),
                              kp_json_get(kp_buffer_span(&self->held), "outputs"));
}

static void run_code(gw_mcp_action *self)
{
    static const gw_cell_handlers handlers = {.done = on_cell};
    const gw_cell_plan plan = {.code = kp_buffer_span(&self->arguments.text),
                               .timeout_s = self->arguments.timeout_s,
                               .directions = KP_SPAN("{\"widget_text\":true}")};
    gw_error error;
    self->cell = gw_cell_submit(self->session, &self->caller, &plan, &handlers, self, &error);
    if (!self->cell)
        gw_mcp_action_end(self, &error);
}

static void on_command(void *context, const gw_command *command, const gw_error *error)
{
    gw_mcp_action *self = context;
    self->command = NULL;
    if (!error) {
        kp_buffer_auto result = {0};
        kp_buffer_add_text(&result, "{");
        gw_command_write_members(command, &result);
        kp_buffer_add_text(&result, "}");
        gw_mcp_content_add_command(&self->content, kp_buffer_span(&result),
                                   self->arguments.timeout_s);
    }
    gw_mcp_action_end(self, error);
}

static void run_command(gw_mcp_action *self)
{
    static const gw_command_handlers handlers = {.done = on_command};
    const gw_command_plan plan = {.script = kp_buffer_span(&self->arguments.text),
                                  .timeout_s = self->arguments.timeout_s};
    gw_error error;
    self->command = gw_command_start(self->session, &self->caller, &plan, &handlers, self, &error);
    if (!self->command)
        gw_mcp_action_end(self, &error);
}

static void show_file(void *context)
{
    gw_mcp_action *self = context;
    gw_mcp_content_add_file(&self->content, &self->arguments, self->file_size,
                            kp_buffer_span(&self->held));
    gw_mcp_action_end(self, NULL);
}

static void on_read(void *context, const sb_file *file, kp_span bytes, const gw_error *error)
{
    gw_mcp_action *self = context;
    if (error) {
        gw_mcp_action_end(self, error);
        return;
    }
    self->file_size = file->size;
    kp_buffer_add(&self->held, bytes);
    kp_buffer_fail(&self->content.text, self->held.status);
    if (gw_mcp_is_shown_as_image(&self->arguments, bytes))
        gw_mcp_shrink_file(shrinker_for(self, show_file), self->arguments.path, file->size, bytes);
    else
        show_file(self);
}

static void read_file(gw_mcp_action *self)
{
    gw_files_read(self->session, &self->caller, self->arguments.path, self->arguments.offset,
                  GW_MCP_BINARY_BYTES, on_read, self);
}

static void on_written(void *context, const sb_file *file, const gw_error *error)
{
    gw_mcp_action *self = context;
    if (!error)
        gw_mcp_content_say(&self->content, "Wrote %" PRId64 " bytes to %s.", file->size,
                           self->arguments.path);
    gw_mcp_action_end(self, error);
}

static void write_file(gw_mcp_action *self)
{
    gw_files_write(self->session, &self->caller, self->arguments.path,
                   kp_buffer_span(&self->arguments.text), on_written, self);
}

static void on_listed(void *context, const sb_listing *listing, const gw_error *error)
{
    gw_mcp_action *self = context;
    if (!error)
        gw_mcp_content_add_listing(&self->content, listing);
    gw_mcp_action_end(self, error);
}

static void list_files(gw_mcp_action *self)
{
    gw_files_list(self->session, &self->caller, self->arguments.path,
                  *self->arguments.after ? self->arguments.after : NULL, GW_MCP_MAX_LISTING,
                  on_listed, self);
}

static void on_snapshot(void *context, const json_t *snapshot, const gw_error *error)
{
    gw_mcp_action *self = context;
    const char *label = *self->arguments.label ? self->arguments.label : "checkpoint";
    kp_buffer_auto dropped = {0};
    gw_error refusal;
    if (!error && !gw_mcp_labels_add(self->gateway, self->session, &self->caller, label,
                                     sb_json_text(snapshot, "id"), &dropped, &refusal))
        error = &refusal;
    if (!error)
        gw_mcp_content_say(&self->content, "Saved the snapshot \"%s\".", label);
    if (!error && dropped.size)
        gw_mcp_content_say(&self->content, "Only %d are kept, so \"%s\" was deleted.",
                           GW_MCP_MAX_LABELS, dropped.data);
    gw_mcp_action_end(self, error);
}

static void snapshot(gw_mcp_action *self)
{
    gw_snapshot_take(self->session, &self->caller, KP_SPAN(""), on_snapshot, self);
}

static void on_rolled_back(void *context, const gw_error *error)
{
    gw_mcp_action *self = context;
    if (!error)
        gw_mcp_content_say(&self->content, "Variables and files are as they were at \"%s\".",
                           self->arguments.label);
    gw_mcp_action_end(self, error);
}

static void rollback(gw_mcp_action *self)
{
    gw_error error;
    const json_t *entry = gw_mcp_labels_find(self->session, self->arguments.label, &error);
    if (!entry) {
        gw_mcp_action_end(self, &error);
        return;
    }
    snprintf(self->arguments.label, sizeof self->arguments.label, "%s",
             sb_json_text(entry, "label"));
    gw_session_rollback(self->session, &self->caller, sb_json_text(entry, "id"), on_rolled_back,
                        self);
}

static void on_restarted(void *context, const gw_error *error)
{
    gw_mcp_action *self = context;
    if (!error)
        gw_mcp_content_say(&self->content, "The kernel is fresh. Files are kept.");
    gw_mcp_action_end(self, error);
}

static void reset(gw_mcp_action *self)
{
    gw_session_restart(self->session, &self->caller, on_restarted, self);
}

void gw_mcp_action_start(gw_mcp_action *action, gw_session *session)
{
    static void (*const starters[GW_MCP_TOOLS])(gw_mcp_action *) = {
        [GW_MCP_RUN_CODE] = run_code,     [GW_MCP_RUN_COMMAND] = run_command,
        [GW_MCP_READ_FILE] = read_file,   [GW_MCP_WRITE_FILE] = write_file,
        [GW_MCP_LIST_FILES] = list_files, [GW_MCP_SNAPSHOT] = snapshot,
        [GW_MCP_ROLLBACK] = rollback,     [GW_MCP_RESET] = reset,
    };
    action->session = gw_session_hold(session);
    starters[action->tool](action);
}

void gw_mcp_action_cancel(gw_mcp_action *action)
{
    if (action->cell) {
        gw_cell_abandon(action->cell);
    } else if (action->command || action->shrinker.command) {
        gw_command_abandon(&action->command);
        gw_command_abandon(&action->shrinker.command);
        gw_mcp_action_end(action, NULL);
    }
}

void gw_mcp_action_release(gw_mcp_action *action)
{
    gw_session_release(&action->session);
    kp_buffer_release(&action->arguments.text);
    kp_buffer_release(&action->held);
    gw_mcp_shrinker_release(&action->shrinker);
    gw_mcp_content_release(&action->content);
}

/* The notebook routes, and the export of a session's history. */
#include <stdlib.h>
#include <string.h>

#include "gateway/base/loop.h"
#include "gateway/base/memory.h"
#include "gateway/doors/common/door.h"
#include "gateway/doors/v1/notebook_run.h"
#include "gateway/store/history.h"
#include "notebooks/transcript.h"

/* Each may hold a whole history in memory. */
#define MAX_EXPORTS 16

typedef struct {
    gw_gateway *gateway;
    gw_notebook_runs runs;
    size_t exports;
} door_state;

typedef struct {
    gw_request *request;
    char session[KP_UUID_SIZE];
    nb_kernel kernel;
    nb_transcript transcript;
    kp_buffer file;
} export;

static void begin_transcript(void *context, int64_t omitted)
{
    export *job = context;
    nb_transcript_begin(&job->transcript, &job->kernel, job->session, omitted);
}

static void add_cell(void *context, const gw_history_cell *cell)
{
    nb_transcript_add(&((export *)context)->transcript,
                      &(nb_past_cell){cell->code, cell->result, cell->door, cell->ended_unix_us});
}

static void write_file(void *context)
{
    export *job = context;
    nb_transcript_end(&job->transcript);
    kp_buffer_fail(&job->file, job->transcript.json.status);
    nb_file_write(kp_buffer_span(&job->transcript.json), &job->file);
}

static void end_export(export *job, const gw_error *error)
{
    ((door_state *)gw_request_state(job->request))->exports--;
    if (error)
        gw_answer_error(job->request, error);
    else
        gw_answer_json(job->request, 200, &job->file);
    kp_buffer_release(&job->transcript.json);
    kp_buffer_release(&job->file);
    free(job);
}

static void send_file(void *context)
{
    end_export(context, NULL);
}

static void history_read(void *context, const gw_error *error)
{
    export *job = context;
    if (error)
        end_export(job, error);
    else
        gw_work_run(gw_request_gateway(job->request)->loop, write_file, send_file, job);
}

static void export_notebook(gw_request *request)
{
    static const gw_history_reader reader = {begin_transcript, add_cell};
    door_state *state = gw_request_state(request);
    gw_session *session = gw_request_session(request);
    if (!session)
        return;
    if (state->exports == MAX_EXPORTS) {
        gw_answer_error(request, &(gw_error){429, "too_many_exports", 1,
                                             "Too many notebooks are being exported. Try again."});
        return;
    }
    state->exports++;
    gw_gateway *gateway = gw_request_gateway(request);
    const gw_session_facts *facts = gw_session_facts_of(session);
    export *job = gw_alloc(sizeof *job);
    job->request = request;
    memcpy(job->session, facts->id, sizeof job->session);
    kp_buffer_auto offers = {0};
    gw_notebook_write_offers(gateway, GW_SELF, &offers);
    /* A session outlives the removal of its template, and then only the name is known. */
    (void)nb_kernel_find(kp_buffer_span(&offers), facts->template_name, &job->kernel);
    gw_history_read(gateway->history, job->session, &reader, history_read, job);
}

static void run_notebook(gw_request *request)
{
    gw_notebook_run_start(&((door_state *)gw_request_state(request))->runs, request);
}

static void *start(gw_gateway *gateway, gw_error *error)
{
    (void)error;
    door_state *state = gw_alloc(sizeof *state);
    state->gateway = gateway;
    return state;
}

/* The core has ended every cell, so what is left waits for a worker or for the history. */
static void stop(void *context)
{
    door_state *state = context;
    gw_history_flush(state->gateway->history);
    gw_loop_finish_work(state->gateway->loop);
    free(state);
}

static const gw_route routes[] = {
    {"POST", "/v1/notebooks/run", run_notebook, 0, NULL},
    {"GET", "/v1/sessions/{id}/notebook", export_notebook, 0, NULL},
    {0},
};

const gw_door gw_notebook_door = {.name = "http",
                                  .tables = (const gw_route *const[]){routes, NULL},
                                  .start = start,
                                  .stop = stop};

/* Kernels that wait, frozen, for a session. None has run any user's code. */
#include "gateway/session/internal.h"

#define FIRST_BACKOFF_MS 250
#define LAST_BACKOFF_MS 60000
/* Lets the session that took a kernel run its first cell before the next launch disturbs it. */
#define REFILL_DELAY_MS 30

static gw_kernel *take_out(gw_spare *spare)
{
    gw_spare **link = &spare->owner->pool;
    while (*link != spare)
        link = &(*link)->next;
    *link = spare->next;
    gw_kernel *kernel = spare->kernel;
    gw_timer_stop(&spare->inputs_deadline);
    free(spare);
    return kernel;
}

static void offer(gw_spare *spare)
{
    spare->ready = true;
    spare->owner->proven = true;
    spare->owner->backoff_ms = 0;
    spare->memory_bytes = sb_cgroup_memory_bytes(gw_kernel_cgroup(spare->kernel));
    (void)gw_kernel_freeze(spare->kernel, true); /* Else it only idles at some cost. */
}

/* A template that has no snapshot learns what its boot depends on from the pool's kernels. */
static bool records_inputs(const gw_spare *spare)
{
    return !*spare->restored && json_is_true(json_object_get(spare->owner->imprint, "agent"));
}

static void spare_ready(void *context)
{
    gw_spare *spare = context;
    if (records_inputs(spare))
        gw_boot_inputs_ask(spare->kernel, spare->owner->core->gateway->loop,
                           &spare->inputs_deadline);
    else
        offer(spare);
}

static void take_inputs(void *context, kp_message *message)
{
    gw_spare *spare = context;
    json_t *inputs =
        gw_timer_is_running(&spare->inputs_deadline) ? gw_boot_inputs_read(message) : NULL;
    if (!inputs)
        return;
    gw_timer_stop(&spare->inputs_deadline);
    json_decref(spare->owner->inputs);
    spare->owner->inputs = inputs;
    offer(spare);
}

static void back_off(gw_template *self)
{
    self->backoff_ms = self->backoff_ms ? 2 * self->backoff_ms : FIRST_BACKOFF_MS;
    if (self->backoff_ms > LAST_BACKOFF_MS)
        self->backoff_ms = LAST_BACKOFF_MS;
    gw_timer_start(&self->refill, self->backoff_ms);
}

static void spare_ended(void *context, const gw_error *why)
{
    gw_spare *spare = context;
    gw_template *self = spare->owner;
    gw_log(GW_LOG_WARNING, "pool.lost", "template", self->config->name, "cause", why->message);
    if (!spare->ready)
        (void)gw_template_doubt(self, spare->restored, why); /* The refill prepares it again. */
    gw_kernel *kernel = take_out(spare);
    gw_kernel_destroy(&kernel, NULL, NULL);
    back_off(self);
}

static void refill(void *context)
{
    static const gw_kernel_handlers handlers = {
        .ready = spare_ready, .ended = spare_ended, .message = take_inputs};
    gw_template *self = context;
    if (!self->ready) {
        gw_template_prepare(self);
        return;
    }
    gw_spare **end = &self->pool;
    for (int64_t count = 0; count < self->config->pool; count++, end = &(*end)->next) {
        if (*end)
            continue;
        gw_kernel_plan plan = gw_template_plan(self, false);
        plan.background = plan.rehearse = true;
        *end = gw_alloc(sizeof **end);
        (*end)->owner = self;
        gw_id_copy((*end)->restored, plan.snapshot);
        json_auto_t *argv = records_inputs(*end) ? gw_boot_inputs_argv(plan.argv) : NULL;
        if (argv)
            plan.argv = argv;
        (*end)->kernel = gw_kernel_launch(&self->core->kernels, &plan, &handlers, *end);
    }
}

void gw_pool_init(gw_template *template)
{
    gw_timer_init(&template->refill, template->core->gateway->loop, refill, template);
}

void gw_pool_fill(gw_template *template)
{
    if (!gw_timer_is_running(&template->refill) && !template->core->stopping)
        gw_timer_start(&template->refill, template->backoff_ms + REFILL_DELAY_MS);
}

void gw_pool_drain(gw_template *template)
{
    gw_timer_stop(&template->refill);
    while (template->pool) {
        gw_kernel *kernel = take_out(template->pool);
        gw_kernel_destroy(&kernel, NULL, NULL);
    }
}

gw_kernel *gw_pool_take(gw_template *template, const sb_limits *limits, const json_t *env)
{
    const sb_limits *usual = &template->config->limits;
    if (template->core->host->runtime->sets_limits &&
        (limits->memory_mb != usual->memory_mb || limits->cpus != usual->cpus ||
         limits->disk_mb != usual->disk_mb))
        return NULL;
    /* gVisor takes the size of the memory that it reports when it starts or restores. */
    if (template->core->host->runtime->isolates && limits->memory_mb != usual->memory_mb)
        return NULL;
    /* A volume cannot grow, and only our launcher can set a running kernel's variables. */
    if ((limits->disk_mb > usual->disk_mb && template->core->host->mke2fs[0]) ||
        (json_object_size(env) && !json_is_true(json_object_get(template->imprint, "agent"))))
        return NULL;
    for (gw_spare *spare = template->pool; spare; spare = spare->next) {
        if (spare->ready && !gw_kernel_is_ending(spare->kernel)) {
            gw_pool_fill(template);
            return take_out(spare);
        }
    }
    return NULL;
}

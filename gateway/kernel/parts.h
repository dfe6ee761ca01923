/* What the files of this folder share. */
#pragma once

#include "gateway/base/fields.h"
#include "gateway/kernel/kernel.h"
#include "kernelproto/wire.h"
#include "kernelproto/zmtp.h"

#define GW_KERNEL_IPC SB_GUEST_RUNTIME "/kernel"
#define GW_KERNEL_TCP_PORT 61001

typedef void gw_kernel_step(gw_kernel *kernel);
typedef void gw_kernel_answered(gw_kernel *kernel, const kp_message *reply);
/* `result` is -EPIPE when the kernel is being destroyed. */
typedef void gw_kernel_returned(gw_kernel *kernel, int result, kp_span text);

typedef struct {
    gw_kernel *kernel;
    sb_channel *channel;
    kp_zmtp_reader *reader;
    bool ready;
    uint64_t arrived, acknowledged; /* Counts of the connection's bytes. */
} gw_kernel_socket;

struct gw_kernel {
    gw_kernels *kernels;
    const gw_kernel_handlers *handlers; /* NULL once it is destroyed. */
    void *context;
    sb_request request;
    json_t *imprint, *argv, *seed;
    bool copy, fresh, may_be_busy;
    unsigned rehearsals; /* Left to do. */

    sb_answer launched; /* Its descriptors. */
    sb_cgroup cgroup;
    sb_link *link;
    gw_watch input, output;
    gw_timer flush;

    gw_kernel_socket sockets[GW_KERNEL_SOCKETS];
    gw_position *position;
    gw_continuity continuity;
    bool detached;
    kp_signer *signer;
    kp_signer *old_signer; /* While the key changes. */
    char asked_id[KP_UUID_SIZE];
    gw_kernel_answered *answered;
    struct {
        char id[KP_UUID_SIZE];
        bool replied, idle;
        int64_t delay_ms;
        gw_timer again;
        gw_kernel_step *then; /* NULL unless it is settling. */
    } probe;

    bool started, frozen, kept, abandoned;
    size_t seeded;
    unsigned tailoring;  /* Steps of that which are under way. */
    gw_timer impatience; /* For a kernel that may be busy. */
    uint64_t ticks;
    struct {
        sb_request request;
        gw_save_done *done;
        void *context;
    } save;

    /* Launcher calls and work that point here. The teardown waits for them. */
    unsigned holds;
    gw_timer deadline, wind_up, promotion;
    const char *deadline_cause;
    bool exiting, dead;
    gw_error *why; /* Set once it has failed. */
    gw_done *gone;
    void *gone_context;
};

/* kernel.c */
__attribute__((format(printf, 2, 3))) void gw_kernel_die(gw_kernel *kernel, const char *format,
                                                         ...);
/* The same, for a failure that shows that no later try could reach the kernel. */
__attribute__((format(printf, 2, 3))) void gw_kernel_report_dead(gw_kernel *kernel,
                                                                 const char *format, ...);
void gw_kernel_set_deadline(gw_kernel *kernel, int64_t delay_ms, const char *cause);
/* False if the kernel has failed or is destroyed. */
bool gw_kernel_is_alive(const gw_kernel *kernel);
bool gw_kernel_let_go(gw_kernel *kernel);

/* stream.c */
void gw_kernel_open_stream(gw_kernel *kernel);
void gw_kernel_close_stream(gw_kernel *kernel);
void gw_kernel_call(gw_kernel *kernel, sb_service service, kp_span arguments,
                    gw_kernel_returned *returned);
/* A new object, without what is only for the kernel's boot. */
json_t *gw_kernel_variables(const gw_kernel *kernel);
void gw_words_add(kp_buffer *words, const char *word);
/* Appends a program, as stream.h describes it. */
void gw_words_add_program(kp_buffer *words, const char *folder, const json_t *argv,
                          const json_t *env);

/* connections.c */
/* Resumes from the kernel's position, if it has one and the init still can. */
void gw_kernel_connect(gw_kernel *kernel);
bool gw_kernel_is_connected(const gw_kernel *kernel);
void gw_kernel_disconnect(gw_kernel *kernel);
/* False if too much is waiting for the sandbox already. */
bool gw_kernel_transmit(gw_kernel *kernel, kp_channel channel, const kp_buffer *bytes);
/* For when the link has no output left: the init gets all that is not queued, whatever happens. */
void gw_kernel_confirm_sent(gw_kernel *kernel);

/* messages.c */
void gw_kernel_take(gw_kernel *kernel, kp_channel channel, const kp_zmtp_message *in);
/* The signer that it had becomes the old one. */
void gw_kernel_use_key(gw_kernel *kernel, const char *key);
/* Sends a request of our own. A later one takes the place of any that is unanswered. */
void gw_kernel_ask(gw_kernel *kernel, kp_channel channel, const char *type, const json_t *content,
                   gw_kernel_answered *answered);
void gw_kernel_probe(gw_kernel *kernel, gw_kernel_step *then);

/* start.c */
void gw_kernel_launched(void *context, sb_answer *answer, const gw_error *error);
/* One more socket has finished its handshake. */
void gw_kernel_greeted(gw_kernel *kernel);
void gw_kernel_report_ready(gw_kernel *kernel);

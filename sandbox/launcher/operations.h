/* What a worker does for each request. It is a process of its own in the state folder, so it may
 * block, enter the stage, and leave what it holds to its exit. */
#pragma once

#include "sandbox/launcher/answer.h"
#include "sandbox/launcher/launcher.h"
#include "sandbox/launcher/manifest.h"
#include "sandbox/smallfile.h"
#include "sandbox/volume.h"

#define SB_SANDBOX_FORMAT 1
/* Of any one step, such as saving or restoring the largest sandbox. */
#define SB_STEP_LIMIT_S 900

typedef struct {
    const sb_policy *policy;
    sb_verified *verified;
    sb_request request;
    sb_answer answer;
    sb_error error;
} sb_job;

/* The gateway's ids as the stage shows them: an ordinary user is root there. */
static inline uid_t sb_staged_user(const sb_job *job)
{
    return job->policy->host.root ? job->policy->user : 0;
}

static inline gid_t sb_staged_group(const sb_job *job)
{
    return job->policy->host.root ? job->policy->group : 0;
}

/* Zero, or negative errno with the job's error set. */
typedef int sb_operation_run(sb_job *job);
sb_operation_run sb_run_describe, sb_run_launch, sb_run_attach, sb_run_checkpoint,
    sb_run_open_volume, sb_run_remove, sb_run_list;

/* ownership.c */
/* For a new volume: it is a leftover until the gateway keeps that sandbox. */
void sb_link_keep_marks(const char *sandbox, const char *volume);
bool sb_is_leftover(const char *parent, const char *id);
sb_operation_run sb_set_aside, sb_bring_back;
/* A new value that a copy of the folder does not have. */
json_t *sb_folder_identity(const char *folder);
/* In a copy of a state folder, sandbox.json names the processes of the original. This forgets them,
 * and must come before anything else. */
void sb_disown_copied_sandboxes(void);

/* For when the gateway is gone. */
void sb_leave_sandboxes(const sb_policy *policy);
/* Gives every sandbox its fair share of the CPU. */
void sb_promote_sandboxes(const sb_policy *policy);

/* That volume, with the cap that the job asks for. */
sb_volume sb_job_volume(const sb_job *job, const char *id);
/* Locks the folder of the job's sandbox for the rest of the job, and reads its sandbox.json. */
int sb_sandbox_take(sb_job *job, json_t **record);
/* When a process started, which tells it from a later one with its id. Zero if it is gone. */
json_int_t sb_process_birth(pid_t pid);
/* The limits while the runtime saves or restores, whose own buffers count against them. */
sb_limits sb_limits_with_headroom(const sb_limits *limits);

/* Threads that nobody waits for. */
#pragma once

/* It has a small stack and takes no signal. Zero or negative errno. */
int sb_thread_start(void (*run)(void *context), void *context);

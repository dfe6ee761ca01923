#include "gateway/net/websocket/receipt.h"

#include <fcntl.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "gateway/base/memory.h"
#include "sandbox/image/tree.h"

#define FORMAT 1
#define MAX_MARKS 240

typedef struct {
    uint64_t number, end;
} mark;

/* The file, in the machine's byte order. Before `call`, the stream had reached `position`, and the
 * messages up to `delivered` were written. */
typedef struct {
    uint64_t format, delivered, position, mark_count;
    struct mmsghdr call;
    mark marks[MAX_MARKS];
} page;

_Static_assert(sizeof(page) <= 4096, "a signal can end a write between two pages, but not in one");

struct gw_receipt {
    char *path;
    int fd;
    page *
        mapped; /* Only the kernel writes to it: on a full disk, a store of ours could be SIGBUS. */
    page page;
};

/* Takes account of the bytes that `call` wrote. */
static void settle(page *self)
{
    size_t done = 0;
    self->position += self->call.msg_len;
    self->call.msg_len = 0;
    while (done < self->mark_count && self->marks[done].end <= self->position)
        self->delivered = self->marks[done++].number;
    self->mark_count -= done;
    memmove(self->marks, self->marks + done, self->mark_count * sizeof *self->marks);
}

uint64_t gw_receipt_read(const char *path)
{
    page stored = {0};
    SB_TREE_FD fd = open(path, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0 || read(fd, &stored, sizeof stored) < 0 || stored.format != FORMAT ||
        stored.mark_count > MAX_MARKS)
        return 0;
    settle(&stored);
    return stored.delivered;
}

gw_receipt *gw_receipt_new(const char *path, uint64_t delivered)
{
    gw_receipt *self = gw_alloc(sizeof *self);
    self->path = gw_copy_text(path);
    self->fd = -1;
    self->page.format = FORMAT;
    self->page.delivered = delivered;
    return self;
}

static void close_file(gw_receipt *self)
{
    if (self->mapped)
        munmap(self->mapped, sizeof(page));
    if (self->fd >= 0)
        close(self->fd);
    self->mapped = NULL;
    self->fd = -1;
}

void gw_receipt_destroy(gw_receipt **receipt_p)
{
    if (!*receipt_p)
        return;
    close_file(*receipt_p);
    free((*receipt_p)->path);
    free(*receipt_p);
    *receipt_p = NULL;
}

void gw_receipt_remove(const gw_receipt *receipt)
{
    (void)unlink(receipt->path); /* There may be none. */
}

static bool store(gw_receipt *self)
{
    if (self->fd < 0)
        self->fd = open(self->path, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
    size_t size = offsetof(page, marks) + self->page.mark_count * sizeof(mark);
    return self->fd >= 0 && pwrite(self->fd, &self->page, size, 0) == (ssize_t)size;
}

static bool map(gw_receipt *self)
{
    if (!self->mapped) {
        void *mapped = mmap(NULL, sizeof(page), PROT_READ | PROT_WRITE, MAP_SHARED, self->fd, 0);
        self->mapped = mapped == MAP_FAILED ? NULL : mapped;
    }
    return self->mapped;
}

bool gw_receipt_has_room(const gw_receipt *receipt)
{
    return receipt->page.mark_count < MAX_MARKS;
}

void gw_receipt_expect(gw_receipt *receipt, uint64_t number, uint64_t end)
{
    receipt->page.marks[receipt->page.mark_count++] = (mark){number, end};
}

ssize_t gw_receipt_send(gw_receipt *receipt, int fd, const struct msghdr *parts, uint64_t position)
{
    page *own = &receipt->page;
    own->position = position;
    own->call.msg_hdr = *parts;
    ssize_t sent = -1;
    if (!own->mark_count || !store(receipt) || !map(receipt))
        sent = sendmsg(fd, parts, MSG_NOSIGNAL);
    else if (sendmmsg(fd, &receipt->mapped->call, 1, MSG_NOSIGNAL) == 1)
        sent = receipt->mapped->call.msg_len;
    own->call.msg_len = sent > 0 ? (unsigned)sent : 0;
    settle(own);
    return sent;
}

void gw_receipt_reset(gw_receipt *receipt, uint64_t delivered)
{
    receipt->page.delivered = delivered;
    receipt->page.mark_count = 0;
    (void)store(receipt); /* As for a write. */
    close_file(receipt);
}

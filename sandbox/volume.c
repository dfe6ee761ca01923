#include "sandbox/volume.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/loop.h>
#include <linux/major.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "sandbox/image/tree.h"
#include "sandbox/smallfile.h"
#include "sandbox/stage.h"

#define MOUNT_POINT SB_STAGE "/volume"
#define DEVICE SB_STAGE "/loop"
#define BLOCK_BYTES 4096
#define ATTACH_LIMIT_MS 60000
#define ATTACH_RETRY_MS 2

int sb_volume_create(const sb_host *host, const sb_volume *volume, sb_error *error)
{
    sb_path folder = sb_path_of("volumes/%s", volume->id);
    if (mkdir(folder.text, 0700) < 0)
        return sb_fail_call(error, -errno, "cannot make %s", folder.text);
    if (!host->mke2fs[0])
        return 0;
    sb_path image = sb_path_of("%s/disk.img", folder.text);
    SB_TREE_FD fd = open(image.text, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    /* The rest is for inodes, the journal and what ext4 keeps back. */
    if (fd < 0 || ftruncate(fd, (volume->disk_mb + volume->disk_mb / 16 + 128) << 20) < 0)
        return sb_fail_call(error, -errno, "cannot make %s", image.text);
    /* A hole reads as zeros, so nothing needs clearing, and the file needs no spare superblocks. */
    const char *argv[] = {
        host->mke2fs,
        "-qF",
        "-text4",
        "-b4096",
        "-I256",
        "-i16384",
        "-m0",
        "-Jsize=32",
        "-Osparse_super2,^resize_inode",
        "-Elazy_itable_init=1,lazy_journal_init=1,nodiscard,num_backup_sb=0,packed_meta_blocks=1",
        image.text,
        NULL};
    return sb_program_run(&(sb_program){.argv = argv, .limit_s = 300}, error);
}

/* A container's /dev lacks the devices that appeared after its start, so the node is our own. */
static int open_device(int number)
{
    char text[32], *minor_text;
    (void)unlink(DEVICE); /* It is there only after an earlier try. */
    int result =
        sb_smallfile_read(sb_path_of("/sys/block/loop%d", number).text, "dev", text, sizeof text);
    if (result < 0)
        return result;
    unsigned major_number = (unsigned)strtoul(text, &minor_text, 10);
    dev_t device = makedev(major_number, (unsigned)strtoul(minor_text + 1, NULL, 10));
    int fd = mknod(DEVICE, S_IFBLK | 0600, device) < 0 ? -1 : open(DEVICE, O_RDWR | O_CLOEXEC);
    return fd < 0 ? -errno : fd;
}

/* An overlay claims that it can, whatever lies below it, and the device would then fail. */
static bool can_read_directly(const char *folder)
{
    static _Alignas(BLOCK_BYTES) char block[BLOCK_BYTES];
    SB_TREE_FD fd = open(sb_path_of("%s/disk.img", folder).text, O_RDONLY | O_DIRECT | O_CLOEXEC);
    return fd >= 0 && read(fd, block, sizeof block) == sizeof block;
}

static int attach_new(const char *folder, int image)
{
    SB_TREE_FD control = open("/dev/loop-control", O_RDWR | O_CLOEXEC);
    int number = control < 0 ? -1 : ioctl(control, LOOP_CTL_GET_FREE);
    /* The note is a link, which needs no block of a full disk. */
    sb_path note = sb_path_of("%s/loop", folder);
    if (number < 0 || (unlink(note.text) < 0 && errno != ENOENT) ||
        symlink(sb_path_of("%d", number).text, note.text) < 0)
        return -errno;
    int device = open_device(number);
    /* Direct I/O keeps a second copy of every page out of memory. */
    struct loop_config config = {
        .fd = (unsigned)image, .block_size = BLOCK_BYTES, .info.lo_flags = LO_FLAGS_AUTOCLEAR};
    if (can_read_directly(folder))
        config.info.lo_flags |= LO_FLAGS_DIRECT_IO;
    if (device < 0 || ioctl(device, LOOP_CONFIGURE, &config) == 0)
        return device;
    int result = -errno;
    close(device);
    return result;
}

static int find_attached(const char *folder, int image)
{
    char number[16] = "";
    struct stat status;
    struct loop_info64 info;
    if (readlink(sb_path_of("%s/loop", folder).text, number, sizeof number - 1) < 0 ||
        fstat(image, &status) < 0)
        return -errno;
    int device = open_device((int)strtol(number, NULL, 10));
    if (device >= 0 && ioctl(device, LOOP_GET_STATUS64, &info) == 0 &&
        info.lo_inode == status.st_ino && info.lo_device == status.st_dev)
        return device;
    if (device >= 0)
        close(device);
    return -EBUSY;
}

/* Two devices on one image would destroy it. A device keeps the open file that it was given, and
 * with it the lock, so whoever gets the lock knows that there is no other. */
static int attach(const char *folder, int image)
{
    for (int waited_ms = 0;; waited_ms += ATTACH_RETRY_MS) {
        int device = flock(image, LOCK_EX | LOCK_NB) == 0 ? attach_new(folder, image)
                                                          : find_attached(folder, image);
        if ((device != -EBUSY && device != -ENXIO) || waited_ms > ATTACH_LIMIT_MS)
            return device;
        usleep(ATTACH_RETRY_MS * 1000);
    }
}

/* The ballast claims the blocks beyond the cap. It writes none, so it takes no room on the host. */
static int set_cap(const sb_volume *volume)
{
    struct statvfs system;
    struct stat status;
    SB_TREE_FD ballast = open(MOUNT_POINT "/ballast", O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    if (ballast < 0 || fstatvfs(ballast, &system) < 0 || fstat(ballast, &status) < 0)
        return -errno;
    /* It asks for more than there is, and keeps what it got. */
    if (volume->cramped) {
        int failed = fallocate(ballast, 0, 0, (off_t)(system.f_blocks * system.f_frsize));
        return failed && errno != ENOSPC ? -errno : 0;
    }
    int64_t usable =
        (int64_t)((system.f_blocks - system.f_bfree + system.f_bavail) * system.f_frsize);
    int64_t spare = usable - (volume->disk_mb << 20);
    /* Its size stands for the cap, as the kernel's reserve varies a little. */
    if (llabs(spare - status.st_size) < (1 << 19) || spare <= 0)
        return 0;
    int failed =
        spare < status.st_size ? ftruncate(ballast, spare) : fallocate(ballast, 0, 0, spare);
    return failed ? -errno : 0;
}

static int mount_image(const sb_volume *volume, const char *folder, int image, sb_error *error)
{
    SB_TREE_FD device = attach(folder, image);
    if (device < 0)
        return sb_fail_call(error, device, "cannot get a loop device for %s", folder);
    if (mkdir(MOUNT_POINT, 0700) < 0 ||
        mount(DEVICE, MOUNT_POINT, "ext4", MS_NOSUID | MS_NODEV | MS_NOATIME,
              "discard,noinit_itable,errors=remount-ro") < 0)
        return sb_fail_call(error, -errno, "cannot mount %s", folder);
    int result = set_cap(volume);
    return result < 0 ? sb_fail_call(error, result, "cannot set the disk limit of %s", folder) : 0;
}

static int own_tree(int folder, const sb_volume *volume, int depth)
{
    SB_TREE_NAMES names = {0};
    int result = depth > SB_TREE_MAX_DEPTH ? 0 : sb_tree_list(folder, &names);
    for (size_t i = 0; result == 0 && i < names.count; i++) {
        SB_TREE_FD below =
            openat(folder, names.items[i], O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
        if (below >= 0)
            result = own_tree(below, volume, depth + 1);
        else if (fchownat(folder, names.items[i], volume->user, volume->group, AT_SYMLINK_NOFOLLOW))
            result = -errno;
    }
    return result == 0 && fchown(folder, volume->user, volume->group) < 0 ? -errno : result;
}

static int open_workspace(const sb_volume *volume, const char *path, sb_error *error)
{
    if (mkdir(path, 0755) < 0 && errno != EEXIST)
        return sb_fail_call(error, -errno, "cannot make the workspace");
    int result = sb_stage_show(path, SB_STAGE_WORKSPACE, true, error);
    if (result < 0)
        return result;
    struct stat status = {0};
    int fd = open(SB_STAGE_WORKSPACE, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    result = fd < 0 || fstat(fd, &status) < 0 ? -errno : 0;
    /* It is new, or the gateway has been given another user since. */
    if (result == 0 && status.st_uid != volume->user)
        result = own_tree(fd, volume, 0);
    if (result < 0 && fd >= 0)
        close(fd);
    return result < 0 ? sb_fail_call(error, result, "cannot open the workspace") : fd;
}

int sb_volume_open(const sb_volume *volume, sb_error *error)
{
    sb_path folder = sb_path_of("volumes/%s", volume->id);
    SB_TREE_FD lock = sb_path_lock(folder.text, O_RDONLY | O_DIRECTORY, ATTACH_LIMIT_MS);
    if (lock < 0)
        return sb_fail_call(error, lock, "cannot open %s", folder.text);
    SB_TREE_FD image = openat(lock, "disk.img", O_RDWR | O_CLOEXEC);
    if (image < 0 && errno == ENOENT)
        return open_workspace(volume, sb_path_of("%s/workspace", folder.text).text, error);
    int result = image < 0 ? sb_fail_call(error, -errno, "cannot open the image in %s", folder.text)
                           : mount_image(volume, folder.text, image, error);
    return result < 0 ? result : open_workspace(volume, MOUNT_POINT "/workspace", error);
}

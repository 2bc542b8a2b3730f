/* An LD_PRELOAD library that logs each change to the files under one folder, and spoils the Nth. */

#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#define NEXT(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))

enum fault { DIE, FAIL_ONCE, FILL_UP };

static char folder[PATH_MAX];
static int log_file, spoiled_step;
static enum fault fault;
static atomic_int steps;

/* Steps count from 1, so 0 spoils none. An empty folder ends the watch. */
void watch(const char *watched, int log, int step, enum fault kind) {
    log_file = log, spoiled_step = step, fault = kind, steps = 0;
    snprintf(folder, sizeof folder, "%s", watched);
}

static int is_watched(const char *path) { return *folder && !strncmp(path, folder, strlen(folder)); }

static const char *path_of(int file, char *path) {
    char link[32];
    snprintf(link, sizeof link, "/proc/self/fd/%d", file);
    ssize_t length = *folder ? readlink(link, path, PATH_MAX - 1) : 0;
    path[length < 0 ? 0 : length] = 0;
    return path;
}

/* Whether the call is to fail. To die in a write, `file` first takes half of the bytes. */
static int spoil(const char *call, const char *path, int file, const void *bytes, size_t count, off_t offset) {
    if (!is_watched(path)) return 0;
    char line[PATH_MAX + 32];
    syscall(SYS_write, log_file, line, snprintf(line, sizeof line, "%s %s\n", call, path));
    int step = ++steps, frees_space = !strcmp(call, "unlink");
    if (!spoiled_step || step < spoiled_step) return 0;
    if (fault == DIE) {
        if (bytes && offset < 0) syscall(SYS_write, file, bytes, count / 2);
        if (bytes && offset >= 0) syscall(SYS_pwrite64, file, bytes, count / 2, offset);
        kill(getpid(), SIGKILL);
    }
    if (fault == FAIL_ONCE ? step > spoiled_step : frees_space) return 0;
    errno = fault == FAIL_ONCE ? EIO : ENOSPC;
    return 1;
}

static int spoil_path(const char *call, const char *path) { return spoil(call, path, -1, NULL, 0, 0); }

static int spoil_write(int file, const void *bytes, size_t count, off_t offset) {
    return spoil("write", path_of(file, (char[PATH_MAX]){0}), file, bytes, count, offset);
}

static int spoil_file(const char *call, int file) { return spoil_path(call, path_of(file, (char[PATH_MAX]){0})); }

ssize_t write(int file, const void *bytes, size_t count) {
    return spoil_write(file, bytes, count, -1) ? -1 : NEXT(write)(file, bytes, count);
}

ssize_t pwrite(int file, const void *bytes, size_t count, off_t offset) {
    return spoil_write(file, bytes, count, offset) ? -1 : NEXT(pwrite)(file, bytes, count, offset);
}

ssize_t pwrite64(int file, const void *bytes, size_t count, off64_t offset) {
    return spoil_write(file, bytes, count, offset) ? -1 : NEXT(pwrite64)(file, bytes, count, offset);
}

ssize_t writev(int file, const struct iovec *parts, int count) {
    return spoil_file("write", file) ? -1 : NEXT(writev)(file, parts, count);
}

int fsync(int file) { return spoil_file("sync", file) ? -1 : NEXT(fsync)(file); }
int fdatasync(int file) { return spoil_file("sync", file) ? -1 : NEXT(fdatasync)(file); }
int ftruncate(int file, off_t size) { return spoil_file("truncate", file) ? -1 : NEXT(ftruncate)(file, size); }
int ftruncate64(int file, off64_t size) { return spoil_file("truncate", file) ? -1 : NEXT(ftruncate64)(file, size); }
int unlink(const char *path) { return spoil_path("unlink", path) ? -1 : NEXT(unlink)(path); }

int mkdir(const char *path, mode_t mode) {
    return access(path, F_OK) && spoil_path("mkdir", path) ? -1 : NEXT(mkdir)(path, mode);
}

int rename(const char *from, const char *to) {
    char both[2 * PATH_MAX];
    snprintf(both, sizeof both, "%s %s", to, from);
    return spoil_path("rename", both) ? -1 : NEXT(rename)(from, to);
}

#define OPEN(name)                                                                          \
    int name(const char *path, int flags, ...) {                                            \
        va_list rest;                                                                       \
        va_start(rest, flags);                                                              \
        mode_t mode = va_arg(rest, mode_t);                                                 \
        va_end(rest);                                                                       \
        if (flags & O_CREAT && access(path, F_OK) && spoil_path("create", path)) return -1; \
        return NEXT(name)(path, flags, mode);                                               \
    }

OPEN(open)
OPEN(open64)

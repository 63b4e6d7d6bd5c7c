/* Makes one of hotlap's calls fail. The variable that PLAN_VARIABLE names holds "KIND N COUNT
 * FILE": from the Nth call of the kind ('s' for the system's, 'm' for memory), COUNT of them fail,
 * and FILE is created to show that the Nth was reached. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <sys/vfs.h>
#include <unistd.h>

static bool fails(char kind, int error)
{
    static unsigned long calls;
    char *plan = getenv(PLAN_VARIABLE);
    if (!plan || plan[0] != kind)
        return false;
    unsigned long first = strtoul(plan + 1, &plan, 10), count = strtoul(plan, &plan, 10);
    unsigned long call = __atomic_add_fetch(&calls, 1, __ATOMIC_RELAXED);
    if (call < first || call - first >= count)
        return false;
    if (call == first)
        syscall(SYS_close, syscall(SYS_openat, AT_FDCWD, plan + 1, O_CREAT | O_WRONLY, 0600));
    errno = error;
    return true;
}

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl*,bugprone-macro-parentheses): the linker's
 * names */
#define WRAP(kind, type, name, parameters, arguments, failure, error)                              \
    type __real_##name parameters, __wrap_##name parameters;                                       \
    type __wrap_##name parameters                                                                  \
    {                                                                                              \
        return fails(kind, error) ? failure : __real_##name arguments;                             \
    }
#define SYSTEM_CALL(...) WRAP('s', __VA_ARGS__)
#define MEMORY_CALL(type, name, parameters, arguments)                                             \
    WRAP('m', type, name, parameters, arguments, NULL, ENOMEM)

typedef void *pointer;
typedef char *text;
typedef DIR *listing;

/* clang-format off */
SYSTEM_CALL(ssize_t, read, (int fd, void *to, size_t size), (fd, to, size), -1, EIO)
SYSTEM_CALL(ssize_t, pread, (int fd, void *to, size_t size, off_t at), (fd, to, size, at), -1, EIO)
SYSTEM_CALL(ssize_t, pwrite, (int fd, const void *from, size_t size, off_t at), (fd, from, size, at), -1, ENOSPC)
SYSTEM_CALL(int, posix_fallocate, (int fd, off_t at, off_t size), (fd, at, size), ENOSPC, ENOSPC)
SYSTEM_CALL(int, ftruncate, (int fd, off_t size), (fd, size), -1, EIO)
SYSTEM_CALL(int, flock, (int fd, int how), (fd, how), -1, ENOLCK)
SYSTEM_CALL(int, fstat, (int fd, struct stat *info), (fd, info), -1, EIO)
SYSTEM_CALL(int, stat, (const char *path, struct stat *info), (path, info), -1, EIO)
SYSTEM_CALL(int, statfs, (const char *path, struct statfs *info), (path, info), -1, EIO)
SYSTEM_CALL(int, statvfs, (const char *path, struct statvfs *info), (path, info), -1, EIO)
SYSTEM_CALL(int, mkdir, (const char *path, mode_t mode), (path, mode), -1, ENOSPC)
SYSTEM_CALL(text, mkdtemp, (char *path), (path), NULL, ENOSPC)
SYSTEM_CALL(int, rename, (const char *from, const char *to), (from, to), -1, ENOSPC)
SYSTEM_CALL(int, unlink, (const char *path), (path), -1, EIO)
SYSTEM_CALL(int, rmdir, (const char *path), (path), -1, EIO)
SYSTEM_CALL(text, realpath, (const char *path, char *to), (path, to), NULL, EIO)
SYSTEM_CALL(listing, opendir, (const char *path), (path), NULL, EMFILE)
SYSTEM_CALL(pointer, mmap, (void *at, size_t size, int access, int flags, int fd, off_t from), (at, size, access, flags, fd, from), MAP_FAILED, ENOMEM)
SYSTEM_CALL(int, madvise, (void *at, size_t size, int advice), (at, size, advice), -1, EINVAL)
SYSTEM_CALL(int, gethostname, (char *to, size_t size), (to, size), -1, EPERM)
SYSTEM_CALL(ssize_t, getrandom, (void *to, size_t size, unsigned flags), (to, size, flags), -1, ENOSYS)
SYSTEM_CALL(int, eventfd, (unsigned value, int flags), (value, flags), -1, EMFILE)
SYSTEM_CALL(int, pthread_create, (pthread_t *thread, const pthread_attr_t *how, void *(*run)(void *), void *argument), (thread, how, run, argument), EAGAIN, EAGAIN)
MEMORY_CALL(pointer, malloc, (size_t size), (size))
MEMORY_CALL(pointer, calloc, (size_t count, size_t size), (count, size))
MEMORY_CALL(pointer, realloc, (void *old, size_t size), (old, size))
MEMORY_CALL(pointer, reallocarray, (void *old, size_t count, size_t size), (old, count, size))
MEMORY_CALL(pointer, aligned_alloc, (size_t alignment, size_t size), (alignment, size))
MEMORY_CALL(text, strdup, (const char *from), (from))
/* clang-format on */

/* These two take a further argument only for some requests, and one that is not there is unused. */
#define VARIADIC(name, first_type, error)                                                          \
    int __real_##name(first_type first, int request, ...),                                         \
        __wrap_##name(first_type first, int request, ...);                                         \
    int __wrap_##name(first_type first, int request, ...)                                          \
    {                                                                                              \
        va_list rest;                                                                              \
        va_start(rest, request);                                                                   \
        unsigned long more = va_arg(rest, unsigned long);                                          \
        va_end(rest);                                                                              \
        return fails('s', error) ? -1 : __real_##name(first, request, more);                       \
    }
VARIADIC(open, const char *, EMFILE)
VARIADIC(fcntl, int, EMFILE)
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl*,bugprone-macro-parentheses) */

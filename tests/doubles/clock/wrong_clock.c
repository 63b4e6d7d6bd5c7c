/* Preloaded, this puts the wall clock out by WRONG_CLOCK_SECONDS. A program may change that as it
 * runs, to make the clock step. */
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): glibc's are reserved */
int clock_gettime(clockid_t clock, struct timespec *now)
{
    int result = (int)syscall(SYS_clock_gettime, clock, now);
    const char *error = clock == CLOCK_REALTIME ? getenv("WRONG_CLOCK_SECONDS") : NULL;
    if (result == 0 && error)
        now->tv_sec += strtol(error, NULL, 10);
    return result;
}

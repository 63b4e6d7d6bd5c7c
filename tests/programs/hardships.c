/* hardships NAME [ARGUMENT...]: jobs that are hard on a profiler. Each checks its own results, and
 * exits with 7 if they are right. */
#include <hotlap.h>

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    RIGHT = 7,
    WRONG = 1
};

static long number(const char *text)
{
    return strtol(text, NULL, 10);
}

/* Zero if the recorder changed errno. */
static int spans(const char *name, long count)
{
    errno = EDOM;
    while (count--)
        hotlap_end(hotlap_begin(name));
    return errno == EDOM;
}

static int child_is_right(pid_t child)
{
    int status;
    return child > 0 && TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) == child &&
           WIFEXITED(status) && WEXITSTATUS(status) == RIGHT;
}

static void *in_thread(void *count)
{
    return spans("thread", *(long *)count) ? count : NULL;
}

static int run_thread(void *(*body)(void *), long count)
{
    pthread_t thread;
    void *result = NULL;
    return pthread_create(&thread, NULL, body, &count) == 0 && pthread_join(thread, &result) == 0 &&
           result;
}

static hotlap_recording *start(const char *path)
{
    hotlap_recording *recording = NULL;
    if (path)
        hotlap_start(&(hotlap_options){.struct_size = sizeof(hotlap_options), .path = path},
                     &recording);
    return recording;
}

/* A little of all that the recorder does. [DIRECTORY] is for a recording of its own. */
static int everything(char **arguments)
{
    hotlap_recording *whole = start(arguments[0]);
    int is_right = spans("main", 20000) && run_thread(in_thread, 10);
    hotlap_recording *window = start("window");
    for (int step = 0; step < 3; step++) {
        HOTLAP_ZONE("step");
        hotlap_counter("loss", step);
        hotlap_step();
    }
    pid_t child = fork();
    if (child == 0)
        _exit(spans("child", 5) ? RIGHT : WRONG);
    is_right = child_is_right(child) && is_right;
    hotlap_stop(window);
    hotlap_stop(whole);
    puts("done");
    return is_right;
}

/* A file of its own then gets the recorder's old descriptor, and must hold only its own bytes. */
static int closing(char **arguments)
{
    (void)arguments;
    int is_right = spans("work", 50000);
    for (int fd = 0; fd < 1024; fd++)
        close(fd);
    int own[8];
    for (size_t at = 0; at < sizeof own / sizeof *own; at++)
        own[at] = open("own", O_RDWR | O_CREAT, 0600);
    is_right = spans("work", 50000) && run_thread(in_thread, 10) && is_right;
    struct stat info;
    return is_right && own[7] == 7 && fstat(own[7], &info) == 0 && info.st_size == 0;
}

static void *fork_often(void *count)
{
    for (long left = *(long *)count; left; left--) {
        HOTLAP_ZONE("forking");
        hotlap_counter("forks", 1);
        pid_t child = fork();
        if (child == 0)
            _exit(spans("child", 2) ? RIGHT : WRONG);
        if (!child_is_right(child))
            return NULL;
    }
    return count;
}

/* COUNT forks on each of eight threads at once. */
static int forking(char **arguments)
{
    long count = number(arguments[0]);
    pthread_t threads[8];
    int is_right = 1;
    for (size_t at = 0; at < sizeof threads / sizeof *threads; at++)
        if (pthread_create(&threads[at], NULL, fork_often, &count) != 0)
            return 0;
    for (size_t at = 0; at < sizeof threads / sizeof *threads; at++) {
        void *result = NULL;
        is_right = pthread_join(threads[at], &result) == 0 && result && is_right;
    }
    return is_right;
}

/* The daemon goes on when FIFO, a full path, is written to. */
static int daemonising(char **arguments)
{
    spans("before", 3);
    int ready[2];
    char byte;
    if (pipe(ready) != 0)
        return 0;
    if (fork() != 0)
        return close(ready[1]) == 0 && read(ready[0], &byte, 1) == 0;
    if (daemon(0, 0) != 0)
        return 0;
    spans("daemon", 4);
    close(ready[1]);
    return read(open(arguments[0], O_RDONLY), &byte, 1) >= 0 && spans("daemon", 100000);
}

static volatile sig_atomic_t signal_count;

static void count_signal(int signal)
{
    (void)signal;
    signal_count++;
}

/* COUNT spans, under a hail of signals that interrupt system calls. */
static int interrupted(char **arguments)
{
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = count_signal}, NULL);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 50}, {0, 50}}, NULL);
    return spans("work", number(arguments[0])) && signal_count > 0;
}

/* The wall clock goes back a day in the middle, under tests/doubles/clock. */
static int stepping_back(char **arguments)
{
    (void)arguments;
    hotlap_recording *window = start("window");
    for (int step = 0; step < 4; step++) {
        HOTLAP_ZONE("work");
        usleep(50000);
        if (step == 1)
            setenv("WRONG_CLOCK_SECONDS", "-86400", 1);
        hotlap_counter("step", step);
        hotlap_step();
    }
    return hotlap_stop(window) == HOTLAP_OK;
}

/* SPANS on the main thread, and THREADS and PROCESSES short ones with ten each. */
static int soak(char **arguments)
{
    long left = number(arguments[0]), threads = number(arguments[1]),
         processes = number(arguments[2]);
    int is_right = 1;
    for (long round = processes; is_right && round; round--) {
        long count = left / round;
        left -= count;
        for (; count; count--) {
            HOTLAP_ZONE("main");
        }
        hotlap_step();
        for (count = threads / round, threads -= count; count; count--)
            is_right = run_thread(in_thread, 10) && is_right;
        pid_t child = fork();
        if (child == 0)
            _exit(spans("child", 10) ? RIGHT : WRONG);
        is_right = child_is_right(child) && is_right;
    }
    return is_right;
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        int (*run)(char **arguments);
    } jobs[] = {
        {"everything", everything},
        {"closing", closing},
        {"forking", forking},
        {"daemonising", daemonising},
        {"interrupted", interrupted},
        {"stepping-back", stepping_back},
        {"soak", soak},
    };
    for (size_t at = 0; argc > 1 && at < sizeof jobs / sizeof *jobs; at++)
        if (strcmp(argv[1], jobs[at].name) == 0)
            return jobs[at].run(argv + 2) ? RIGHT : WRONG;
    return 99;
}

/* scenarios NAME [ARGUMENT...]: small programs for the Python tests to profile. */
#include <hotlap.h>

#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

static void spans(const char *name, long count)
{
    while (count--)
        hotlap_end(hotlap_begin(name));
}

static long number(const char *text)
{
    return strtol(text, NULL, 10);
}

static void say(const char *line)
{
    puts(line);
    fflush(stdout);
}

/* One span for each argument. */
static int names(char **arguments)
{
    for (; *arguments; arguments++)
        spans(*arguments, 1);
    return 0;
}

/* COUNT spans, then COUNT / 100 with names of their own. */
static int many(char **arguments)
{
    long count = number(arguments[0]);
    spans("work", count);
    for (long at = 0; at < count / 100; at++) {
        char name[32];
        snprintf(name, sizeof name, "name %ld", at);
        spans(name, 1);
    }
    say("done");
    return 7;
}

/* Rows that each sort key puts in a different order. */
static int table(char **arguments)
{
    (void)arguments;
    spans("frequent", 50);
    HOTLAP_ZONE("widest");
    HOTLAP_ZONE("heaviest");
    usleep(200000);
    hotlap_counter("loss", 0.1);
    hotlap_step();
    return 0;
}

/* Does as each line on stdin says: "NAME COUNT" runs that many spans. */
static int serve(char **arguments)
{
    (void)arguments;
    HOTLAP_ZONE("serving");
    for (char line[64];;) {
        hotlap_span waiting = hotlap_begin("waiting");
        say("ready");
        char *space = fgets(line, sizeof line, stdin) ? strchr(line, ' ') : NULL;
        hotlap_end(waiting);
        if (!space)
            return 0;
        *space = '\0';
        spans(line, number(space + 1));
    }
}

/* COUNT children, each with three spans. */
static int workers(char **arguments)
{
    for (long left = number(arguments[0]); left; left--) {
        pid_t child = fork();
        if (child == 0) {
            spans("worker", 3);
            _exit(0);
        }
        waitpid(child, NULL, 0);
        usleep(2000);
    }
    return 0;
}

static int bare_fork(char **arguments)
{
    (void)arguments;
    spans("parent", 1);
    long child = syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0);
    if (child == 0)
        exit(0);
    int status;
    return waitpid((pid_t)child, &status, 0) != child || status != 0;
}

static int replace_self(char **arguments)
{
    spans("before exec", 1);
    hotlap_step();
    execv("/proc/self/exe", arguments - 1);
    return 1;
}

static void *count_for_ever(void *place)
{
    uint64_t *finished = place;
    HOTLAP_ZONE("loop");
    for (;;) {
        {
            HOTLAP_ZONE("outer");
            HOTLAP_ZONE("inner");
        }
        __atomic_store_n(finished, *finished + 1, __ATOMIC_RELEASE);
    }
    return NULL;
}

/* Three threads in two processes note each finished pair of spans in FILE, a line apart. */
static int until_killed(char **arguments)
{
    int fd = open(arguments[0], O_RDWR);
    uint64_t *finished =
        fd < 0 ? MAP_FAILED : mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (finished == MAP_FAILED)
        return 1;
    pthread_t thread;
    HOTLAP_ZONE("main");
    if (fork() == 0)
        count_for_ever(finished + 16);
    pthread_create(&thread, NULL, count_for_ever, finished + 8);
    count_for_ever(finished);
    return 0;
}

/* Prints its pid, then the number of each signal that it gets, until SIGWINCH. With an argument,
 * it first leaves its process group. */
static int signals(char **arguments)
{
    if (arguments[0])
        setpgid(0, 0);
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, NULL);
    printf("%d\n", (int)getpid());
    fflush(stdout);
    for (int got; sigwait(&all, &got) == 0 && got != SIGWINCH;) {
        spans("signal", 1);
        printf("%d\n", got);
        fflush(stdout);
    }
    return 0;
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        int (*run)(char **arguments);
    } scenarios[] = {
        {"names", names},       {"bare-fork", bare_fork}, {"many", many},
        {"table", table},       {"serve", serve},         {"workers", workers},
        {"exec", replace_self}, {"signals", signals},     {"until-killed", until_killed},
    };
    for (size_t at = 0; argc > 1 && at < sizeof scenarios / sizeof *scenarios; at++)
        if (strcmp(argv[1], scenarios[at].name) == 0)
            return scenarios[at].run(argv + 2);
    return 99;
}

#include "capture/injection.h"

#include "record/session.h"

#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/auxv.h>
#include <unistd.h>

hl_entry_point *hl_first_copys_entry(const char *name, hl_entry_point *own)
{
    void *first = hl_loaded_library(HL_SONAME);
    if (first)
        hl_find_symbols(first, HL_SONAME, &(hl_symbol){name, 0, true}, 1, (void *)&own);
    return own;
}

static char *own_path;

static void find_own_path(void)
{
    int error = errno;
    const char *recording = getenv(HL_RECORDING_VARIABLE);
    Dl_info info;
    if ((!recording || !recording[0]) && !getauxval(AT_SECURE) && dladdr(&own_path, &info))
        own_path = realpath(info.dli_fname, NULL);
    errno = error;
}

const char *hl_path_to_inject(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, find_own_path);
    return own_path;
}

/* Nothing is ever freed, since a reader may be anywhere in an earlier list. */
void hl_set_variable(const char *name, const char *value)
{
    static HL_VECTOR(void *) kept;
    hl_lock();
    size_t length = strlen(name), count = 0, place = SIZE_MAX;
    for (; environ && environ[count]; count++)
        if (place == SIZE_MAX && !strncmp(environ[count], name, length) &&
            environ[count][length] == '=')
            place = count;
    char *entry = NULL, **list = NULL;
    bool is_news = place == SIZE_MAX || strcmp(environ[place] + length + 1, value) != 0;
    if (is_news && asprintf(&entry, "%s=%s", name, value) < 0)
        entry = NULL;
    if (entry && place != SIZE_MAX) {
        HL_PUBLISH(environ[place], entry);
    } else if (entry && HL_APPEND(kept) && (list = calloc(count + 2, sizeof *list))) {
        for (size_t at = 0; at < count; at++)
            list[at] = environ[at];
        list[count] = entry;
        kept.items[kept.count - 1] = list;
        HL_PUBLISH(environ, list);
    } else {
        free(entry);
    }
    hl_unlock();
}

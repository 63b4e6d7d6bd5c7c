/* hotlap: spans, steps and counters for C and C++. Link with -lhotlap.
 *
 * Nothing is recorded unless the program runs under `hotlap run` or calls hotlap_start().
 * Every function is thread-safe, and none may be called from a signal handler.
 * Define HOTLAP_DISABLE before including this file and every call compiles to nothing. */
#ifndef HOTLAP_H
#define HOTLAP_H

#include <stddef.h>
#include <stdint.h>

#define HOTLAP_VERSION "0.1.0"

#if defined(__GNUC__) && !defined(__clang__)
#define HOTLAP_API __attribute__((visibility("default"), noplt))
#else
#define HOTLAP_API __attribute__((visibility("default")))
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* These numbers are ABI: add at the end, never renumber. */
typedef enum hotlap_status {
    HOTLAP_OK = 0,
    HOTLAP_ERR_ARGUMENT = 1,    /* the call itself is wrong */
    HOTLAP_ERR_UNAVAILABLE = 2, /* this machine or process cannot do it */
    HOTLAP_ERR_IO = 3,
    HOTLAP_ERR_NO_SPACE = 4, /* a full disk, a quota or a file-size limit */
    HOTLAP_ERR_FORMAT = 5,   /* the input is damaged, foreign or too new */
    HOTLAP_ERR_MEMORY = 6
} hotlap_status;

/* An open span. Zero stands for one that is not being recorded, and may be ended like any other. */
typedef uint64_t hotlap_span;

typedef struct hotlap_recording hotlap_recording;

/* For hotlap_options.timeline_bytes: keep totals only. */
#define HOTLAP_NO_TIMELINE UINT64_MAX

/* Zero always means "the default". New fields go last and leave no padding. */
typedef struct hotlap_options {
    size_t struct_size;      /* sizeof this struct as the caller compiled it */
    const char *path;        /* the directory to record into; NULL leaves no files */
    uint64_t timeline_bytes; /* bound on the timeline; 256 MiB by default */
} hotlap_options;

/* One use of HOTLAP_ZONE. Only the macro makes these. */
typedef struct hotlap_site {
    uint64_t name_hash; /* filled in by the library */
    const char *name;
    const char *file;
    uint64_t line;
} hotlap_site;

#ifndef HOTLAP_DISABLE

/* Opens a span on this thread. `name` is copied; NULL gives a span that is not recorded. */
HOTLAP_API hotlap_span hotlap_begin(const char *name);

/* Ends a span, once. Spans may end in any order and on any thread. */
HOTLAP_API void hotlap_end(hotlap_span span);

/* Ends one step of this process's main loop, so N calls make N steps. */
HOTLAP_API void hotlap_step(void);

/* Notes one value of a named series, such as a loss or a queue length. */
HOTLAP_API void hotlap_counter(const char *name, double value);

/* Starts recording this process. `options` may be NULL, and is not kept.
 *
 * Recordings may nest and overlap, also inside `hotlap run`: each gets what happens between its
 * own start and stop. A finished recording at `path` is renamed `path.1` (then `.2`); a live one,
 * or other files, are an error. On failure *out is NULL. */
HOTLAP_API hotlap_status hotlap_start(const hotlap_options *options, hotlap_recording **out);

/* Stops `recording` and frees it, whatever the result. NULL is accepted. */
HOTLAP_API hotlap_status hotlap_stop(hotlap_recording *recording);

/* Explains this thread's latest failure. Valid until its next hotlap call. */
HOTLAP_API const char *hotlap_last_error(void);

/* The version of the loaded library, which may be later than HOTLAP_VERSION. */
HOTLAP_API const char *hotlap_version(void);

/* Non-zero while spans are being recorded. Read it with hotlap_is_recording(). */
extern __attribute__((visibility("default"))) int hotlap_active;

static inline int hotlap_is_recording(void)
{
    return __atomic_load_n(&hotlap_active, __ATOMIC_RELAXED);
}

HOTLAP_API hotlap_span hotlap_begin_site(hotlap_site *site);

static inline void hotlap_end_scope_(const hotlap_span *span)
{
    if (*span)
        hotlap_end(*span);
}

#define HOTLAP_PASTE_(a, b) a##b
#define HOTLAP_NAME_(a, b) HOTLAP_PASTE_(a, b)
#define HOTLAP_SCOPE_(id, begin)                                                                   \
    __attribute__((cleanup(hotlap_end_scope_), unused)) const hotlap_span HOTLAP_NAME_(            \
        hotlap_span_, id) = hotlap_is_recording() ? (begin) : 0
#define HOTLAP_ZONE_(id, literal)                                                                  \
    static hotlap_site HOTLAP_NAME_(hotlap_site_, id) = {0, "" literal, __FILE__, __LINE__};       \
    HOTLAP_SCOPE_(id, hotlap_begin_site(&HOTLAP_NAME_(hotlap_site_, id)))

/* A span from here to the end of the enclosing block, named by a string literal. */
#define HOTLAP_ZONE(literal) HOTLAP_ZONE_(__COUNTER__, literal)

/* The same for any other string, such as __func__. `name` is evaluated only while recording. */
#define HOTLAP_ZONE_NAMED(name) HOTLAP_SCOPE_(__COUNTER__, hotlap_begin(name))

#else /* HOTLAP_DISABLE */

#define HOTLAP_NOTHING_ static inline __attribute__((always_inline))

HOTLAP_NOTHING_ hotlap_span hotlap_begin(const char *name)
{
    (void)name;
    return 0;
}

HOTLAP_NOTHING_ hotlap_status hotlap_start(const hotlap_options *options, hotlap_recording **out)
{
    (void)options;
    *out = NULL;
    return HOTLAP_OK;
}

HOTLAP_NOTHING_ hotlap_status hotlap_stop(hotlap_recording *recording)
{
    (void)recording;
    return HOTLAP_OK;
}

#define hotlap_end(span) ((void)(span))
#define hotlap_step() ((void)0)
#define hotlap_counter(name, value) ((void)(name), (void)(value))
#define hotlap_last_error() ""
#define hotlap_version() HOTLAP_VERSION
#define hotlap_is_recording() 0
#define HOTLAP_ZONE(literal) ((void)0)
#define HOTLAP_ZONE_NAMED(name) ((void)sizeof(name))

#endif /* HOTLAP_DISABLE */

#ifdef __cplusplus
}
#endif

#endif

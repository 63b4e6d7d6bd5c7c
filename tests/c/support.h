/* What the C tests share. */
#ifndef HL_TESTS_SUPPORT_H
#define HL_TESTS_SUPPORT_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "analyze/report.h"
#include "hotlap.h"

#define assert_ok(call)                                                                            \
    do {                                                                                           \
        if ((call) != HOTLAP_OK)                                                                   \
            fail_with_errors(#call, __FILE__, __LINE__);                                           \
    } while (0)

/* cmocka's own does not tell the static analyser that the test ends there. */
#define require(condition)                                                                         \
    ((condition) ? (void)0 : fail_with_errors(#condition, __FILE__, __LINE__))

_Noreturn void fail_with_errors(const char *what, const char *file, int line);

/* A test that runs in a new directory, which is removed afterwards. */
#define test_in_directory(test)                                                                    \
    cmocka_unit_test_setup_teardown(test, enter_directory, leave_directory)
int enter_directory(void **state);
int leave_directory(void **state);

/* Seeded, and the same everywhere. */
uint64_t random_below(uint64_t *seed, uint64_t limit);

typedef struct loaded_report {
    hl_profile profile;
    hl_report report;
} loaded_report;

void load_report(loaded_report *loaded, const char *path);
void free_report(loaded_report *loaded);

/* A row that must be there. */
const hl_op *op_named(const hl_report *report, const char *name);

/* Zero if there is no such row. */
uint64_t count_of(const hl_report *report, const char *name);
uint64_t lost_of(const hl_report *report, const char *key);

#endif

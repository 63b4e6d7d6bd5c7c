#include "support.h"

#include "base/file.h"
#include "base/procfs.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/resource.h>
#include <unistd.h>

static void map_agrees_with_an_array(void **state)
{
    (void)state;
    enum {
        KEYS = 300
    };
    uint64_t seed = 1, expected[KEYS] = {0};
    hl_map map = {0};
    for (int round = 0; round < 100000; round++) {
        uint64_t index = random_below(&seed, KEYS);
        /* Few distinct low bits, at the top of the table, make long runs that wrap around. */
        uint64_t key = (index + 1) << 32 | (0xffff0 - index % 7 * 16);
        assert_int_equal(hl_map_get(&map, key), expected[index]);
        expected[index] = random_below(&seed, 2) ? 1 + random_below(&seed, 1000) : 0;
        if (expected[index])
            assert_true(hl_map_put(&map, key, expected[index]));
        else
            hl_map_remove(&map, key);
    }
    size_t count = 0;
    for (size_t index = 0; index < KEYS; index++)
        count += expected[index] != 0;
    assert_int_equal(map.count, count);
    hl_map_free(&map);
}

static void similar_names_have_different_hashes(void **state)
{
    (void)state;
    static const char *const padding = "autograd::engine::evaluate_function: ";
    hl_map seen = {0};
    for (int number = 0; number < 100000; number++) {
        char names[3][96];
        snprintf(names[0], sizeof names[0], "%d", number);
        snprintf(names[1], sizeof names[1], "%.*s%d", 1 + number % 30, padding, number);
        snprintf(names[2], sizeof names[2], "%d%s", number, padding);
        for (size_t at = 0; at < HL_COUNT(names); at++) {
            for (hl_kind kind = HL_KIND_OP; kind <= HL_KIND_ZONE; kind++) {
                uint64_t hash = hl_name_of(names[at], strlen(names[at]), kind).hash;
                assert_int_equal(hl_map_get(&seen, hash), 0);
                assert_true(hl_map_put(&seen, hash, 1));
            }
        }
    }
    hl_map_free(&seen);
}

static void rates_convert_long_times(void **state)
{
    (void)state;
    const uint64_t week_ns = 7 * 86400 * HL_NS_PER_S;
    hl_rate fast = hl_rate_between((hl_anchor){5, 7}, (hl_anchor){5 + 2600, 7 + 1000});
    assert_in_range(hl_ticks_to_ns(week_ns / 10 * 26, fast), week_ns - 10, week_ns + 10);
    hl_rate slow = hl_rate_between((hl_anchor){0, 0}, (hl_anchor){24, 1000});
    assert_in_range(hl_ticks_to_ns(week_ns / 1000 * 24, slow), week_ns - 10, week_ns + 10);
    assert_int_equal(hl_rate_between((hl_anchor){9, 1}, (hl_anchor){3, 2}), 0);
}

static void writes_stop_short_of_the_size_limit(void **state)
{
    (void)state;
    struct rlimit original;
    getrlimit(RLIMIT_FSIZE, &original);
    int fd = open("file", O_RDWR | O_CREAT, 0600);
    require(fd >= 0);

    /* SIGXFSZ would end the test. Nothing may be printed until the limit is lifted. */
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){10, original.rlim_max});
    bool fits = hl_write_at(fd, "0123456789", 10, 0);
    bool is_refused = !hl_write_at(fd, "x", 1, 10) && errno == EFBIG;
    bool is_not_reserved = !hl_reserve_disk(fd, 0, 11) && errno == EFBIG;
    setrlimit(RLIMIT_FSIZE, &original);

    assert_true(fits && is_refused && is_not_reserved);
    close(fd);
}

static void procfs_describes_this_process(void **state)
{
    (void)state;
    hl_process_stat stat;
    hl_process_memory memory;
    require(hl_procfs_stat(getpid(), &stat) && hl_procfs_memory(HL_THIS_PROCESS, &memory));
    assert_int_equal(stat.parent, getppid());
    assert_false(stat.is_zombie);
    assert_true(memory.peak_rss_bytes > 100 * HL_KIB);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(map_agrees_with_an_array),
        cmocka_unit_test(similar_names_have_different_hashes),
        cmocka_unit_test(rates_convert_long_times),
        test_in_directory(writes_stop_short_of_the_size_limit),
        cmocka_unit_test(procfs_describes_this_process),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

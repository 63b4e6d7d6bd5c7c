/* The public block API against the doubles, here so that the sanitizers see the sampler's threads.
 */
#include "support.h"

#include "knobs.h"

#include <math.h>
#include <pthread.h>
#include <string.h>

#define MIB 1048576.0

static hotlap_telemetry *begin(int32_t index, uint64_t flags)
{
    hotlap_telemetry *block;
    hotlap_telemetry_options options = {.struct_size = sizeof options, .flags = flags};
    assert_ok(hotlap_telemetry_begin(index, &options, &block));
    return block;
}

static double figure(hotlap_telemetry *block, hotlap_figure which)
{
    return hotlap_telemetry_figure(block, which, NULL);
}

static void await_figure(hotlap_telemetry *block, hotlap_figure which, double value)
{
    for (double deadline = seconds_now() + 60; figure(block, which) != value; sleep_for(0.002))
        require(seconds_now() < deadline);
}

static void test_a_block_has_its_own_baseline_and_peak(void **state)
{
    (void)state;
    knob_set("used", 0, 100 * MIB);
    hotlap_telemetry *outer = begin(HOTLAP_CURRENT_DEVICE, 0);
    knob_set("used", 0, 900 * MIB);
    await_figure(outer, HOTLAP_PEAK_MEMORY_BYTES, 900 * MIB);
    knob_set("used", 0, 200 * MIB);
    hotlap_telemetry *inner = begin(0, 0);
    knob_set("used", 0, 300 * MIB);
    hotlap_telemetry_end(outer);
    hotlap_telemetry_end(inner);
    knob_set("used", 0, 999 * MIB);
    hotlap_telemetry_end(inner);

    assert_true(figure(outer, HOTLAP_MEMORY_RISE_BYTES) == 800 * MIB);
    assert_true(figure(inner, HOTLAP_BASELINE_MEMORY_BYTES) == 200 * MIB);
    assert_true(figure(inner, HOTLAP_PEAK_MEMORY_BYTES) == 300 * MIB);
    assert_string_equal(hotlap_telemetry_summarize(inner)->error, "");
    assert_string_equal(hotlap_telemetry_summarize(inner)->gpu_name, "Double D100");
    const char *why;
    assert_true(isnan(hotlap_telemetry_figure(inner, (hotlap_figure)999, &why)));
    assert_non_null(strstr(why, "no such figure"));
    hotlap_telemetry_free(outer);
    hotlap_telemetry_free(inner);
    hotlap_telemetry_free(NULL);
}

static void test_options_from_other_versions(void **state)
{
    (void)state;
    struct {
        hotlap_telemetry_options known;
        uint64_t later;
    } options = {{.struct_size = sizeof options}, 0};
    hotlap_telemetry *block;
    assert_ok(hotlap_telemetry_begin(0, &options.known, &block));
    hotlap_telemetry_free(block);

    options.later = 1;
    assert_int_equal(hotlap_telemetry_begin(0, &options.known, &block), HOTLAP_ERR_UNAVAILABLE);
    assert_null(block);
    options.known.struct_size = 0;
    assert_int_equal(hotlap_telemetry_begin(0, &options.known, &block), HOTLAP_ERR_ARGUMENT);
    assert_non_null(strstr(hotlap_last_error(), "struct_size"));
}

static void *run_blocks(void *wrong_count)
{
    for (int round = 0; round < 200; round++) {
        hotlap_telemetry *block = begin(round % 2, 0);
        hotlap_telemetry_end(block);
        *(int *)wrong_count += figure(block, HOTLAP_PEAK_MEMORY_BYTES) != (1 + round % 2) * MIB;
        hotlap_telemetry_free(block);
    }
    return NULL;
}

static void test_threads_share_the_sampler(void **state)
{
    (void)state;
    knob_set("used", 0, MIB);
    knob_set("used", 1, 2 * MIB);
    pthread_t threads[4];
    int wrong_counts[4] = {0};
    for (size_t at = 0; at < 4; at++)
        require(pthread_create(&threads[at], NULL, run_blocks, &wrong_counts[at]) == 0);
    for (size_t at = 0; at < 4; at++) {
        pthread_join(threads[at], NULL);
        assert_int_equal(wrong_counts[at], 0);
    }
}

static void test_a_call_may_return_long_after_its_block_is_freed(void **state)
{
    (void)state;
    hotlap_telemetry *block = begin(0, 0);
    knob_set("hang:memory", 0, 1);
    while (!hotlap_telemetry_summarize(block)->failed_readings)
        sleep_for(0.01);
    hotlap_telemetry_free(block);

    block = begin(0, 0);
    assert_true(isnan(figure(block, HOTLAP_BASELINE_MEMORY_BYTES)));
    knob_set("used", 0, 77 * MIB);
    knob_set("hang:memory", 0, 0);
    await_figure(block, HOTLAP_PEAK_MEMORY_BYTES, 77 * MIB);
    assert_true(isnan(figure(block, HOTLAP_BASELINE_MEMORY_BYTES)));
    hotlap_telemetry_free(block);
}

static void test_an_embedded_dcgm_comes_and_goes(void **state)
{
    (void)state;
    knob_set("dcgm_1002", 1, 0.5);
    hotlap_telemetry *block =
        begin(1, HOTLAP_TELEMETRY_ACTIVITY_ONLY | HOTLAP_TELEMETRY_EMBED_DCGM);
    assert_true(hotlap_telemetry_latest(block, HOTLAP_SM_ACTIVE_PCT, NULL) == 50);
    assert_true(knob("open_engines", ALL_GPUS, 0) == 1);
    hotlap_telemetry_free(block);
    for (double deadline = seconds_now() + 60; knob("open_engines", ALL_GPUS, 0) != 0;
         sleep_for(0.01))
        require(seconds_now() < deadline);
}

int main(void)
{
    setenv("HOTLAP_NVML_LIBRARY", NVML_DOUBLE, 1);
    setenv("HOTLAP_DCGM_LIBRARY", DCGM_DOUBLE, 1);
    unsetenv("CUDA_VISIBLE_DEVICES");
    knob_set("count", ALL_GPUS, 2);
    knob_set("gpm", 1, 0);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_block_has_its_own_baseline_and_peak),
        cmocka_unit_test(test_options_from_other_versions),
        cmocka_unit_test(test_threads_share_the_sampler),
        cmocka_unit_test(test_a_call_may_return_long_after_its_block_is_freed),
        cmocka_unit_test(test_an_embedded_dcgm_comes_and_goes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* The benchmarks' statistics, on seeded samples whose answers are known. */
#include "support.h"

/* They are private to the library. */
#include "timing/stats.c" /* NOLINT(bugprone-suspicious-include) */

#define TRIALS 1000

static double uniform(uint64_t *seed)
{
    return ((double)random_below(seed, 1u << 30) + 0.5) / (1u << 30);
}

static double normal(uint64_t *seed)
{
    double radius = sqrt(-2 * log(uniform(seed)));
    return radius * cos(2 * M_PI * uniform(seed));
}

/* Like timings: a floor and a long tail. Its median is 101. */
static double skewed(uint64_t *seed)
{
    return 100 + exp(1.5 * normal(seed));
}

static hl_estimate estimate_of(const double *values, size_t count, double confidence)
{
    hl_estimate estimate;
    assert_ok(hl_estimate_median(values, count, confidence, &estimate));
    return estimate;
}

static double drift_of(const double *values, size_t count)
{
    double change;
    assert_ok(hl_find_drift(values, count, &change));
    return change;
}

static void ranks_are_those_of_the_sign_tests_tables(void **state)
{
    (void)state;
    static const size_t known[][3] = {{1, 0, 0},     {5, 0, 0},        {6, 1, 0},
                                      {7, 1, 0},     {8, 1, 1},        {9, 2, 1},
                                      {20, 6, 4},    {25, 8, 6},       {50, 18, 16},
                                      {100, 40, 37}, {1000, 469, 459}, {100000, 49690, 49593}};
    for (size_t at = 0; at < HL_COUNT(known); at++) {
        assert_int_equal(hl_interval_rank(known[at][0], 0.95), known[at][1]);
        assert_int_equal(hl_interval_rank(known[at][0], 0.99), known[at][2]);
    }
    assert_int_equal(hl_least_count(0.95), 6);
    assert_int_equal(hl_least_count(0.99), 8);
}

static void a_small_sample_has_its_exact_answer(void **state)
{
    (void)state;
    const double values[] = {7, 3, 1e9, 5, 2, 8, 4, 9, 6, 1};
    hl_estimate ten = estimate_of(values, 10, 0.95), five = estimate_of(values, 5, 0.95);
    assert_true(ten.median == 5.5 && ten.low == 2 && ten.high == 9 && ten.min == 1);
    assert_true(hl_margin(&ten) == 3.5 / 5.5);
    assert_true(five.median == 5 && five.low == 0 && isinf(five.high) && five.min == 2);
    assert_true(isinf(hl_margin(&five)) && isinf(hl_detectable_change(&five)));
    assert_int_equal(hl_verdict_of(&five), HOTLAP_SAME);
}

static void intervals_cover_the_median_of_skewed_samples(void **state)
{
    (void)state;
    static const size_t counts[] = {9, 40, 400};
    uint64_t seed = 1;
    for (size_t size = 0; size < HL_COUNT(counts); size++) {
        int misses = 0;
        for (int trial = 0; trial < TRIALS; trial++) {
            double values[400];
            for (size_t at = 0; at < counts[size]; at++)
                values[at] = skewed(&seed);
            hl_estimate estimate = estimate_of(values, counts[size], 0.95);
            misses += estimate.low > 101 || estimate.high < 101;
        }
        assert_in_range(misses, 10, 55); /* fewer would mean needlessly wide intervals */
    }
}

/* Taking these rounds for independent ones would miss about six times in ten. */
static void intervals_cover_the_median_when_noise_lingers(void **state)
{
    (void)state;
    uint64_t seed = 2;
    int misses = 0;
    for (int trial = 0; trial < TRIALS / 4; trial++) {
        double values[2000], noise = 0;
        for (size_t at = 0; at < HL_COUNT(values); at++)
            values[at] = 100 + (noise = 0.9 * noise + normal(&seed));
        hl_estimate estimate = estimate_of(values, HL_COUNT(values), 0.95);
        misses += estimate.low > 100 || estimate.high < 100;
    }
    assert_in_range(misses, 1, 20);
}

static void drift_is_measured_and_widens_the_interval(void **state)
{
    (void)state;
    uint64_t seed = 3;
    double rising[900], falling[900];
    for (size_t at = 0; at < 900; at++)
        falling[899 - at] = rising[at] = skewed(&seed) + 30 * (double)at / 900;
    /* The thirds have their middles at 5 and 25 above the median. */
    assert_float_equal(drift_of(rising, 900), 126.0 / 106 - 1, 0.02);
    assert_float_equal(drift_of(falling, 900), 106.0 / 126 - 1, 0.02);
    hl_estimate estimate = estimate_of(rising, 900, 0.95);
    assert_true(estimate.high - estimate.low > 10);
}

static void noise_is_not_taken_for_drift(void **state)
{
    (void)state;
    uint64_t seed = 4;
    int alarms = 0;
    for (size_t trial = 0; trial < TRIALS; trial++) {
        double values[300];
        size_t count = 1 + trial % HL_COUNT(values);
        for (size_t at = 0; at < count; at++)
            values[at] = skewed(&seed);
        alarms += drift_of(values, count) != 0;
    }
    assert_in_range(alarms, 0, 3);
}

/* Both sides have 3% of noise, and one round in twenty is interrupted. */
static int count_verdicts(double true_ratio, hotlap_verdict verdict)
{
    uint64_t seed = 5;
    int count = 0;
    for (int trial = 0; trial < TRIALS / 5; trial++) {
        double ratios[400];
        for (size_t at = 0; at < HL_COUNT(ratios); at++) {
            double sides[2];
            for (int side = 0; side < 2; side++) {
                sides[side] = exp(0.03 * normal(&seed));
                sides[side] *= random_below(&seed, 20) ? 1 : 5;
            }
            ratios[at] = true_ratio * sides[1] / sides[0];
        }
        hl_estimate ratio = estimate_of(ratios, HL_COUNT(ratios), 0.99);
        count += hl_verdict_of(&ratio) == verdict;
    }
    return count;
}

static void verdicts_follow_the_true_ratio(void **state)
{
    (void)state;
    assert_int_equal(count_verdicts(1, HOTLAP_SAME), 200);
    assert_in_range(count_verdicts(1.03, HOTLAP_SLOWER), 195, 200);
    assert_in_range(count_verdicts(1 / 1.03, HOTLAP_FASTER), 195, 200);
}

static void the_detectable_change_is_where_the_verdict_turns(void **state)
{
    (void)state;
    static const double reaches[] = {1, 1.002, 1.1};
    for (size_t at = 0; at < HL_COUNT(reaches); at++) {
        double reach = reaches[at];
        double turn = 1 + hl_detectable_change(&(hl_estimate){1, 1 / reach, reach, 0});
        double above = turn * 1.0001, below = turn / 1.0001;
        assert_int_equal(hl_verdict_of(&(hl_estimate){above, above / reach, above * reach, 0}),
                         HOTLAP_SLOWER);
        assert_int_equal(hl_verdict_of(&(hl_estimate){below, below / reach, below * reach, 0}),
                         HOTLAP_SAME);
        assert_true(turn >= 1.005);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(ranks_are_those_of_the_sign_tests_tables),
        cmocka_unit_test(a_small_sample_has_its_exact_answer),
        cmocka_unit_test(intervals_cover_the_median_of_skewed_samples),
        cmocka_unit_test(intervals_cover_the_median_when_noise_lingers),
        cmocka_unit_test(drift_is_measured_and_widens_the_interval),
        cmocka_unit_test(noise_is_not_taken_for_drift),
        cmocka_unit_test(verdicts_follow_the_true_ratio),
        cmocka_unit_test(the_detectable_change_is_where_the_verdict_turns),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

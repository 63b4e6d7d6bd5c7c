/* Is a tiled transpose faster than a plain one, and does that hold with cold caches? */
#include <hotlap.h>

#include <stdio.h>

enum {
    SIDE = 512,
    TILE = 8
};

typedef struct matrices {
    float in[SIDE][SIDE], out[SIDE][SIDE];
} matrices;

static int transpose(void *context)
{
    matrices *data = context;
    for (int row = 0; row < SIDE; row++)
        for (int column = 0; column < SIDE; column++)
            data->out[column][row] = data->in[row][column];
    return 0;
}

static int transpose_by_tiles(void *context)
{
    matrices *data = context;
    for (int top = 0; top < SIDE; top += TILE)
        for (int left = 0; left < SIDE; left += TILE)
            for (int row = top; row < top + TILE; row++)
                for (int column = left; column < left + TILE; column++)
                    data->out[column][row] = data->in[row][column];
    return 0;
}

static void show(const char *title, const char *text, const char *const *warnings)
{
    printf("%s\n%s\n", title, text);
    for (; *warnings; warnings++)
        printf("warning: %s\n", *warnings);
}

static int fail(void)
{
    fprintf(stderr, "%s\n", hotlap_last_error());
    return 1;
}

int main(void)
{
    static matrices data;
    for (int row = 0; row < SIDE; row++)
        for (int column = 0; column < SIDE; column++)
            data.in[row][column] = (float)(row - column);

    hotlap_bench_result *result;
    if (hotlap_bench(transpose, &data, NULL, &result) != HOTLAP_OK)
        return fail();
    show("Plain:", result->text, result->warnings);
    hotlap_bench_free(result);

    hotlap_bench_options options = {.struct_size = sizeof options,
                                    .flags = HOTLAP_BENCH_COLD_CACHE};
    hotlap_comparison *comparison;
    if (hotlap_compare(transpose, &data, transpose_by_tiles, &data, &options, &comparison) !=
        HOTLAP_OK)
        return fail();
    show("\nBy tiles, against plain:", comparison->text, comparison->warnings);
    hotlap_comparison_free(comparison);
    return 0;
}

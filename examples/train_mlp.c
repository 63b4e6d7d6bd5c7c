/* Trains a small network to tell whether a point is inside a sphere, with zones, steps and a
 * counter:
 *
 *     cc -O2 train_mlp.c $(pkg-config --cflags --libs hotlap) -lm -o train_mlp
 *     hotlap run ./train_mlp */
#include <hotlap.h>

#include <math.h>
#include <stdio.h>

#define INPUTS 8
#define HIDDEN 128
#define BATCH 256
#define STEPS 2000

static float points[BATCH][INPUTS], labels[BATCH];
static float hidden[BATCH][HIDDEN], errors[BATCH];

static struct {
    float first[HIDDEN][INPUTS], first_bias[HIDDEN], second[HIDDEN];
} weights, gradients;

static float random_around_zero(void)
{
    static uint64_t state = 1;
    state = state * 6364136223846793005u + 1;
    return (float)(state >> 40) / (1 << 23) - 1;
}

static void make_batch(void)
{
    HOTLAP_ZONE("make batch");
    for (int row = 0; row < BATCH; row++) {
        float square = 0;
        for (int in = 0; in < INPUTS; in++) {
            points[row][in] = random_around_zero();
            square += points[row][in] * points[row][in];
        }
        labels[row] = square < INPUTS / 3.0f ? 1 : 0;
    }
}

static void hidden_layer(void)
{
    HOTLAP_ZONE("hidden layer");
    for (int row = 0; row < BATCH; row++) {
        for (int unit = 0; unit < HIDDEN; unit++) {
            float sum = weights.first_bias[unit];
            for (int in = 0; in < INPUTS; in++)
                sum += weights.first[unit][in] * points[row][in];
            hidden[row][unit] = sum > 0 ? sum : 0;
        }
    }
}

static float output_layer(void)
{
    HOTLAP_ZONE("output layer");
    float loss = 0;
    for (int row = 0; row < BATCH; row++) {
        float sum = 0;
        for (int unit = 0; unit < HIDDEN; unit++)
            sum += weights.second[unit] * hidden[row][unit];
        errors[row] = 1 / (1 + expf(-sum)) - labels[row];
        loss -= logf(1.000001f - fabsf(errors[row])) / BATCH;
    }
    return loss;
}

static float forward(void)
{
    HOTLAP_ZONE("forward");
    hidden_layer();
    return output_layer();
}

static void backward(void)
{
    HOTLAP_ZONE("backward");
    for (int row = 0; row < BATCH; row++) {
        for (int unit = 0; unit < HIDDEN; unit++) {
            float error = hidden[row][unit] > 0 ? errors[row] * weights.second[unit] : 0;
            gradients.second[unit] += errors[row] * hidden[row][unit];
            gradients.first_bias[unit] += error;
            for (int in = 0; in < INPUTS; in++)
                gradients.first[unit][in] += error * points[row][in];
        }
    }
}

static void descend(float *weight, float *gradient)
{
    *weight -= 0.5f / BATCH * *gradient;
    *gradient = 0;
}

static void update(void)
{
    HOTLAP_ZONE("update");
    for (int unit = 0; unit < HIDDEN; unit++) {
        descend(&weights.second[unit], &gradients.second[unit]);
        descend(&weights.first_bias[unit], &gradients.first_bias[unit]);
        for (int in = 0; in < INPUTS; in++)
            descend(&weights.first[unit][in], &gradients.first[unit][in]);
    }
}

int main(void)
{
    for (int unit = 0; unit < HIDDEN; unit++)
        for (int in = 0; in < INPUTS; in++)
            weights.first[unit][in] = random_around_zero() / 2;

    for (int step = 1; step <= STEPS; step++) {
        make_batch();
        float loss = forward();
        backward();
        update();
        hotlap_counter("loss", loss);
        hotlap_step();
        if (step % 500 == 0)
            printf("step %d: loss %.3f\n", step, loss);
    }
    return 0;
}

/* The state of an imaginary machine: named numbers in a file that all the doubles and the test map.
 * The file is the one that GPU_KNOBS names. A number set for ALL_GPUS holds for each GPU that has
 * none of its own. */
#ifndef HL_TESTS_KNOBS_H
#define HL_TESTS_KNOBS_H

#include <stdint.h>

#define ALL_GPUS (-1)

void knobs_open(const char *path);
double knob(const char *name, int gpu, double by_default);
void knob_set(const char *name, int gpu, double value);
void knob_add(const char *name, int gpu, double amount);

/* Raises "used" for a while. Called with the GIL held, it is a spike that Python cannot see. */
void knob_spike(int gpu, double bytes, double seconds);

/* Every call of a double starts here, and returns at once if this gives a code. It counts the call
 * in "calls:NAME" where that is set, waits while "hang:NAME" is, takes "delay:NAME" seconds, and
 * gives "fail:NAME". The name "*" stands for all calls but the first, which starts the library. */
int enter_call(const char *function, int gpu);

double seconds_now(void);
void sleep_for(double seconds);

/* Whether a kernel is running, by the CUDA double's account. */
int is_loaded(int gpu);

/* Without "GPU-" or "MIG-". `slot` is -1 for the board. */
void uuid_of(int gpu, int slot, uint8_t bytes[16], char text[37]);

#endif

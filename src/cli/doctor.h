/* hotlap doctor: what its two halves share. */
#ifndef HL_CLI_DOCTOR_H
#define HL_CLI_DOCTOR_H

#include "base/vector.h"
#include "cli/options.h"
#include "format/telemetry.h"

extern const hl_command hl_doctor_command;

typedef enum hl_verdict {
    HL_PASSED,
    HL_FAILED,
    HL_SKIPPED
} hl_verdict;

/* One figure against what a known load should make it. */
typedef struct hl_check {
    int device_index; /* -1 for a check on no GPU in particular */
    const char *name, *unit;
    hl_verdict verdict;
    double measured, least, most; /* NaN where there is none */
    char note[HL_REASON_BYTES];
} hl_check;

typedef struct hl_verification {
    HL_VECTOR(hl_check) checks;
    int cuda_version;   /* zero if unknown */
    bool is_incomplete; /* out of memory */
} hl_verification;

/* Loads every CUDA device in turn, for some seconds each. */
void hl_verify(hl_verification *verification);

#endif

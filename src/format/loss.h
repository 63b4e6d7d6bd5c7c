/* Each way in which data can be lost. A tally has a count for each. */
#ifndef HL_FORMAT_LOSS_H
#define HL_FORMAT_LOSS_H

typedef enum hl_loss {
    HL_LOST_TOO_DEEP = 0,
    HL_LOST_NAMES = 1,
    HL_LOST_CALL_PATHS = 2,
    HL_LOST_HISTOGRAM_SAMPLES = 3,
    HL_LOST_UNMATCHED_ENDS = 4,
    HL_LOST_UNENDED_SPANS = 5,
    HL_LOST_NO_ROOM = 6,
    HL_LOST_COUNTER_VALUES = 7,
    HL_LOST_LONG_NAMES = 8,
    HL_LOST_TIMELINE_CHUNKS = 9,
    HL_LOST_PROCESSES = 10,
    HL_LOST_FILES = 11,
    HL_LOST_TRUNCATED_TRACES = 12,
    HL_LOST_BAD_TIMES = 13,
    HL_LOST_LATE_ACTIVITIES = 14,
    HL_LOST_KERNEL_NAMES = 15,
    HL_LOST_DEVICES = 16,
    HL_LOST_LAYERS = 17,

    /* These two rise and fall while a process runs, and are losses once it has stopped. */
    HL_LOST_UNFINISHED_WORK = 18,
    HL_LOST_HELD_BUFFERS = 19,

    HL_LOST_DROPPED_RECORDS = 20,
    HL_LOST_UNKNOWN_RECORDS = 21,
    HL_LOST_LAUNCHES = 22,
    HL_LOST_FAILED_WORK = 23,
    HL_LOST_EARLIER_WORK = 24,
    HL_LOSS_COUNT
} hl_loss;

#endif

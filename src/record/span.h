/* Beginning and ending spans. The inline functions are the usual case: no lock, no system call, no
 * allocation, and no call at all except as a last step. Everything else is in span.c. */
#ifndef HL_RECORD_SPAN_H
#define HL_RECORD_SPAN_H

#include "record/thread.h"

/* For `key`: have the recorder make one up. */
#define HL_NEW_KEY 0

/* The span's key, or zero if it is not recorded. */
uint64_t hl_begin_slowly(const char *text, size_t length, hl_kind kind, uint64_t key);
void hl_end_slowly(uint64_t key);

/* The usual beginning. Zero when the caller must go on to hl_begin_slowly(). */
HL_INLINE uint64_t hl_begin_quickly(uint64_t name_hash, uint64_t key)
{
    hl_thread *thread = hl_this_thread;
    if (HL_UNLIKELY(HL_LOAD(thread->detour) || hl_stack_is_full(&thread->stack)))
        return 0;
    hl_offset node = hl_stack_known_child(&thread->stack, name_hash);
    if (HL_UNLIKELY(!node))
        return 0;
    if (key == HL_NEW_KEY)
        key = hl_thread_new_key(thread);
    hl_stack_push(&thread->stack, node, key, hl_cpu_counter());
    return key;
}

HL_INLINE uint64_t hl_begin(const char *text, size_t length, hl_kind kind, uint64_t key)
{
    uint64_t begun = hl_begin_quickly(hl_name_of(text, length, kind).hash, key);
    return HL_LIKELY(begun) ? begun : hl_begin_slowly(text, length, kind, key);
}

/* `key` must not be zero. */
HL_INLINE void hl_end(uint64_t key)
{
    hl_thread *thread = hl_this_thread;
    hl_stack *stack = &thread->stack;
    if (HL_UNLIKELY(HL_LOAD(thread->detour) || HL_LOAD(stack->top->key) != key)) {
        hl_end_slowly(key);
        return;
    }

    uint64_t now = hl_cpu_counter();
    hl_frame *frame = stack->top;
    uint64_t ticks = now - frame->start_ticks;
    uint64_t *bucket = hl_stack_bucket(stack, ticks);
    if (HL_UNLIKELY(!bucket || !hl_fits_one_word(thread, ticks, now))) {
        hl_end_slowly(key);
        return;
    }

    char *base = stack->base;
    bool absorbs_child = hl_frame_absorbs_child(base, frame);
    hl_offset node = frame->node;
    hl_frame_charge(base, frame, ticks);
    ++*bucket;
    hl_thread_log_word(thread, node, ticks, now);
    hl_stack_pop(stack);
    if (HL_UNLIKELY(absorbs_child))
        hl_frame_absorb_child(base, frame);
}

/* Takes an open span off this thread's stack, for work that goes on elsewhere or later. Its total
 * keeps running; its self time does not. */
void hl_suspend(uint64_t key);

/* Puts a suspended span on this thread's stack again. */
void hl_resume(uint64_t key);

#endif

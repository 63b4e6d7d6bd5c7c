#include "record/context.h"

enum {
    GENERATION_SHIFT = 48
};

hl_context_function *hl_context_follower;

static uint64_t generation_bits(const hl_session *session)
{
    return (uint64_t)(session->generation % UINT16_MAX + 1) << GENERATION_SHIFT;
}

hl_context hl_context_here(void)
{
    const hl_thread *thread = hl_thread_ready();
    return thread ? generation_bits(thread->session) | thread->stack.top->node / HL_BLOCK_ALIGN : 0;
}

void hl_follow_contexts(hl_context_function *tell)
{
    hl_lock();
    HL_STORE(hl_context_follower, tell);
    hl_session *session = hl_session_current();
    for (size_t at = 0; session && at < session->lanes.count; at++) {
        hl_thread *thread = session->lanes.items[at];
        hl_thread_set_detour(thread, tell ? thread->detour | HL_DETOUR_FOLLOWED
                                          : thread->detour & ~(uint32_t)HL_DETOUR_FOLLOWED);
    }
    hl_unlock();
}

static hl_offset block_in(const hl_session *session, hl_context context, unsigned shift,
                          hl_block_type type)
{
    const hl_tally *tally = &session->store.tally;
    uint64_t offset = (context >> shift) % ((uint64_t)1 << HL_WORD_NODE_BITS) * HL_BLOCK_ALIGN;
    bool is_ours = context >> GENERATION_SHIFT << GENERATION_SHIFT == generation_bits(session) &&
                   offset && offset < hl_tally_size(tally) &&
                   ((const hl_block *)hl_block_at(tally->base, (hl_offset)offset))->type == type;
    return is_ours ? (hl_offset)offset : 0;
}

hl_offset hl_context_node(const hl_session *session, hl_context context)
{
    return block_in(session, context, 0, HL_BLOCK_NODE);
}

void hl_context_charge(hl_session *session, hl_context context, uint64_t launch_ticks, uint64_t ns,
                       bool is_communication)
{
    (void)session, (void)context, (void)launch_ticks, (void)ns, (void)is_communication;
}

/* The peaks of PyTorch's allocator, which the Python hook reads and this keeps in the process file.
 */
#include "format/telemetry.h"
#include "record/bindings.h"
#include "record/session.h"

#define MOST_DEVICES 64

/* Under the recorder's lock. */
static struct {
    uint32_t generation; /* of the session whose file holds the blocks */
    hl_allocator_block *blocks[MOST_DEVICES];
} known;

static hl_allocator_block *block_for(hl_session *session, uint32_t device)
{
    if (known.generation != session->generation)
        memset(known.blocks, 0, sizeof known.blocks);
    known.generation = session->generation;
    if (known.blocks[device])
        return known.blocks[device];

    hl_tally *tally = &session->store.tally;
    hl_allocator_block *block = hl_tally_draft(tally, HL_BLOCK_ALLOCATOR, sizeof *block);
    if (block) {
        block->device = device;
        hl_tally_commit(tally, block);
    }
    return known.blocks[device] = block;
}

void hotlap_note_allocator(uint32_t device, uint64_t allocated_bytes, uint64_t reserved_bytes)
{
    hl_lock();
    hl_session *session = device < MOST_DEVICES ? hl_session_current() : NULL;
    hl_allocator_block *block = session ? block_for(session, device) : NULL;
    /* The program may have reset its statistics since the last look. */
    if (block) {
        block->peak_allocated_bytes = HL_MAX(block->peak_allocated_bytes, allocated_bytes);
        block->peak_reserved_bytes = HL_MAX(block->peak_reserved_bytes, reserved_bytes);
    }
    hl_unlock();
}

#include "read/chunk.h"

static uint64_t bits(uint64_t word, unsigned from, unsigned count)
{
    return word >> from & (((uint64_t)1 << count) - 1);
}

hl_chunk_reader hl_chunk_open(const hl_chunk_block *chunk)
{
    return (hl_chunk_reader){chunk->words, chunk->words + HL_MIN(chunk->used, HL_CHUNK_WORDS),
                             chunk->thread_id, chunk->base_ticks};
}

bool hl_chunk_next(hl_chunk_reader *reader, hl_chunk_event *event)
{
    while (reader->next < reader->end) {
        uint64_t word = *reader->next++;
        uint64_t node = bits(word, 0, HL_WORD_NODE_BITS);
        if (node) {
            uint64_t end = reader->last_end_ticks +=
                word >> (HL_WORD_NODE_BITS + HL_WORD_TICKS_BITS);
            *event = (hl_chunk_event){HL_EVENT_SPAN, reader->thread_id,
                                      (hl_offset)(node * HL_BLOCK_ALIGN),
                                      end - bits(word, HL_WORD_NODE_BITS, HL_WORD_TICKS_BITS), end};
            return true;
        }

        hl_event_type type = (hl_event_type)bits(word, HL_WORD_NODE_BITS, HL_WORD_TYPE_BITS);
        uint64_t length = bits(word, HL_WORD_NODE_BITS + HL_WORD_TYPE_BITS, HL_WORD_LENGTH_BITS);
        const uint64_t *further = reader->next;
        if (length > (uint64_t)(reader->end - further))
            return false;
        reader->next += length;

        if (type == HL_EVENT_THREAD) {
            reader->thread_id = (uint32_t)(word >> 32);
        } else if (type >= HL_EVENT_SPAN && type <= HL_EVENT_COUNTER && length >= 2) {
            *event = (hl_chunk_event){type, reader->thread_id, (hl_offset)(word >> 32), further[0],
                                      further[1]};
            if (type == HL_EVENT_SPAN)
                reader->last_end_ticks = event->second;
            return true;
        }
    }
    return false;
}

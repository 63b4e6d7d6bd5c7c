#include "read/timeline.h"

#include "read/chunk.h"
#include "read/directory.h"
#include "read/process_file.h"

#include <fcntl.h>
#include <unistd.h>

typedef struct timeline_source {
    hl_view view;
    uint64_t from_ticks, until_ticks; /* a block has only what ended within it */
} timeline_source;

typedef struct timeline_reader {
    hl_event_function *take;
    void *context;
    HL_VECTOR(timeline_source) sources;
    hl_map places; /* a process file's id, hashed -> its index + 1 */
} timeline_reader;

static timeline_source *find_source(const timeline_reader *reader, uint64_t id)
{
    uint64_t place = hl_map_get(&reader->places, hl_hash_number(id) | 1);
    return place ? &reader->sources.items[place - 1] : NULL;
}

/* False if the event refers to nothing in the process file. */
static bool name_event(const hl_view *view, const hl_chunk_event *raw, hl_event *event)
{
    if (raw->type == HL_EVENT_COUNTER) {
        const hl_counter_block *counter = hl_view_at(view, raw->subject, HL_BLOCK_COUNTER);
        event->name = counter ? hl_view_at(view, counter->name, HL_BLOCK_NAME) : NULL;
    } else if (raw->type != HL_EVENT_STEP && hl_view_at(view, raw->subject, HL_BLOCK_NODE)) {
        event->name = hl_node_name(view->image.bytes, raw->subject);
    }
    return event->name || raw->type == HL_EVENT_STEP;
}

static hotlap_status read_chunk(const timeline_reader *reader, const timeline_source *source,
                                const hl_chunk_block *chunk)
{
    const hl_process_block *process = hl_process_in(&source->view);
    hl_chunk_reader events = hl_chunk_open(chunk);
    for (hl_chunk_event raw; hl_chunk_next(&events, &raw);) {
        uint64_t end = raw.type == HL_EVENT_COUNTER ? raw.first : raw.second;
        hl_event event = {.type = raw.type, .pid = process->pid, .thread_id = raw.thread_id};
        if (end < source->from_ticks || end > source->until_ticks ||
            !name_event(&source->view, &raw, &event))
            continue;
        /* Both ends are converted, so that rounding cannot push a child out of its parent. */
        event.start_unix_ns = hl_ticks_to_unix_ns(process, raw.first);
        event.duration_ns = hl_excess(hl_ticks_to_unix_ns(process, end), event.start_unix_ns);
        if (raw.type == HL_EVENT_COUNTER)
            memcpy(&event.value, &raw.second, sizeof event.value);
        HL_TRY(reader->take(reader->context, &event));
    }
    return HOTLAP_OK;
}

/* A chunk is in both files if the process was killed, or read, just as it was turned. */
static bool is_in_process_file(const hl_view *view, const hl_chunk_block *chunk)
{
    for (const hl_chunk_block *own = NULL; (own = hl_view_next(view, own, HL_BLOCK_CHUNK));)
        if (own->lane == chunk->lane)
            return chunk->serial > own->serial || (chunk->serial == own->serial && own->used);
    return true;
}

static hotlap_status read_slots(const timeline_reader *reader, const hl_ring_block *ring, int fd,
                                hl_chunk_block *chunk)
{
    for (uint64_t slot = 0; slot < HL_MIN(ring->chunk_count, ring->slot_count); slot++) {
        ssize_t length = hl_read_at(fd, chunk, sizeof *chunk, hl_slot_offset(slot));
        if (length < 0)
            return HL_FAIL_ERRNO("cannot read the timeline");
        if ((size_t)length < sizeof *chunk)
            break;
        const timeline_source *source = find_source(reader, chunk->process_id);
        if (source && source->view.types && chunk->block.type == HL_BLOCK_CHUNK &&
            chunk->sequence == chunk->sequence_again && !is_in_process_file(&source->view, chunk))
            HL_TRY(read_chunk(reader, source, chunk));
    }
    return HOTLAP_OK;
}

static hotlap_status read_ring(const timeline_reader *reader, const hl_view *view, const char *path)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return HL_FAIL_ERRNO("cannot read %s", path);
    hl_chunk_block *chunk = malloc(sizeof *chunk);
    hotlap_status status =
        chunk ? read_slots(reader, hl_view_next(view, NULL, HL_BLOCK_RING), fd, chunk)
              : HL_FAIL_MEMORY();
    free(chunk);
    close(fd);
    return status;
}

static hotlap_status add_file(void *context, hl_view *view, const char *path)
{
    timeline_reader *reader = context;
    const hl_file_header *header = hl_view_header(view);
    if (header->kind == HL_FILE_TIMELINE)
        return read_ring(reader, view, path);
    if (header->kind != HL_FILE_PROCESS && header->kind != HL_FILE_BASELINE)
        return HOTLAP_OK;

    timeline_source *source = find_source(reader, header->id);
    if (!source) {
        source = hl_map_reserve(&reader->places) ? HL_APPEND(reader->sources) : NULL;
        if (!source)
            return HL_FAIL_MEMORY();
        hl_map_put(&reader->places, hl_hash_number(header->id) | 1, reader->sources.count);
    }
    const hl_process_block *process = hl_process_in(view);
    if (header->kind == HL_FILE_BASELINE) {
        source->from_ticks = process->alive_at_ticks;
    } else if (!source->view.types) {
        const uint32_t stopped = HL_PROCESS_IS_BLOCK | HL_PROCESS_FINISHED;
        source->until_ticks =
            (process->flags & stopped) == stopped ? process->alive_at_ticks : UINT64_MAX;
        source->view = *view;
        *view = (hl_view){0};
    }
    return HOTLAP_OK;
}

hotlap_status hl_read_timeline(const char *directory, hl_event_function *take, void *context)
{
    timeline_reader reader = {.take = take, .context = context};
    bool has_changed;
    hotlap_status status = hl_visit_recording(directory, add_file, &reader, &has_changed);
    HL_EACH (source, reader.sources) {
        for (const void *chunk = NULL;
             status == HOTLAP_OK && source->view.types &&
             (chunk = hl_view_next(&source->view, chunk, HL_BLOCK_CHUNK));)
            status = read_chunk(&reader, source, chunk);
        hl_view_free(&source->view);
    }
    HL_VECTOR_FREE(reader.sources);
    hl_map_free(&reader.places);
    return status;
}

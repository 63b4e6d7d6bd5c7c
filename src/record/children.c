#include "record/children.h"

#include "format/view.h"

#include <unistd.h>

static void freeze(const char *directory, const char *name, uint64_t now_ticks)
{
    hl_path path;
    hl_view view;
    if (hl_path_format(&path, "%s/%s", directory, name) != HOTLAP_OK ||
        hl_view_read(&view, path.text) != HOTLAP_OK)
        return;
    hl_process_block *process = (hl_process_block *)hl_view_next(&view, NULL, HL_BLOCK_PROCESS);
    process->flags |= HL_PROCESS_IS_BLOCK | HL_PROCESS_FINISHED;
    process->alive_at_ticks = now_ticks;
    hl_image_write(&view.image, path.text, NULL);
    hl_view_free(&view);
}

void hl_freeze_children(hl_session *session, const char *directory)
{
    __atomic_fetch_or(&session->ring.shared->options, HL_RING_STOPPED, __ATOMIC_SEQ_CST);
    hl_strings names = {0};
    hl_list_directory(directory, &names);
    HL_EACH (name, names)
        if (hl_file_kind_of(*name) == HL_FILE_PROCESS && hl_file_writer_pid(*name) != getpid() &&
            hl_is_being_written(directory, *name))
            freeze(directory, *name, hl_session_now(session));
    hl_strings_free(&names);
}

#include "record/device.h"

void hl_pipeline_follow_recording(void)
{
}

void hl_pipeline_flush(bool is_last)
{
    (void)is_last;
}

void hl_pipeline_free(hl_session *session)
{
    (void)session;
}

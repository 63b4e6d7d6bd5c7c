/* The device pipeline: what sources report of launches and finished work, into the tally. */
#ifndef HL_RECORD_DEVICE_H
#define HL_RECORD_DEVICE_H

#include "record/session.h"

/* ---- For the recorder, without the lock ---- */

/* A recording has started or stopped. Sources are attached while there is one. */
void hl_pipeline_follow_recording(void);

/* A snapshot comes next: counts the work that has finished, and waits for none. */
void hl_pipeline_flush(bool is_last);

/* ---- With the lock held ---- */

void hl_pipeline_free(hl_session *session);

#endif

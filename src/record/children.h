/* Ends the part that forked children have in a recording that hotlap_start() began. */
#ifndef HL_RECORD_CHILDREN_H
#define HL_RECORD_CHILDREN_H

#include "record/session.h"

/* A child such as a persistent DataLoader worker can outlive the recording, and its span path
 * cannot be told. So its file is replaced by a copy, and it goes on in one that has no name. */
void hl_freeze_children(hl_session *session, const char *directory);

#endif

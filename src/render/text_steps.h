#ifndef HL_RENDER_TEXT_STEPS_H
#define HL_RENDER_TEXT_STEPS_H

#include "render/page.h"
#include "render/render.h"

void hl_text_ranks(const hl_page *page, const hl_report *report, const hl_style *style);

#endif

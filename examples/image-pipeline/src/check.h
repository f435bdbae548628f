#pragma once

#include "edges.h"

// Whether a result agrees with a plain reference that shares no code with the detector.
bool is_correct(const edges::Result& result, const std::vector<edges::Rgb>& frame, edges::Size size);

// What all ops share. An op is `void op_NAME(ThreadPool *, const Struct *)`, with the struct that calls.py
// lists for it. `python -m samebit.kernels.headers cpu` prints those structs, as declared.h.
#pragma once

#include "../elementary.h"
#include "../matrix.h"
#include "../numeric.h"
#include "../pool.h"
#include "declared.h"

#define ALIGNED __attribute__((aligned(CACHE_LINE)))

INLINE void *row_at(Buffer buffer, long row) { return buffer.start + row * buffer.stride; }

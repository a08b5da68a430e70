// The output matrix's own weights, of TYPE.
#pragma once
#include "copy.h"
#include "matmul/read.h"

template <class Visit>
DEV void read_head(const DraftHead& head, int token, int block, int quarter, Visit visit) {
  read_quarter<TYPE>(head.matrix, head.codebooks, COLUMNS, token, block, quarter, visit);
}

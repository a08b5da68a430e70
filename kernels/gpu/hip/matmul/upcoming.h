// Brings weights into the cache before they are needed.
#pragma once
#include "port.h"

// A norm's weights, if any, before the launch waits for its inputs. Else they would come from memory after that.
DEV void prefetch_vector(const float* values, int count) {
  if (values && blockIdx.x == 0 && threadIdx.x == 0) prefetch(values, count * sizeof(float));
}

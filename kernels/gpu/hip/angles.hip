#include "angles.h"

KERNEL(WAVE) angles(const Angles op) {
  await_inputs();
  if ((int)blockIdx.x < op.table.counts->rows) store_angles(op, blockIdx.x);
}

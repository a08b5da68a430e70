// ops.Activation, which a kernel is compiled for as ACTIVATION. A NaN in either value stays one.
#pragma once
#include "declared.h"
#include "numeric.h"

#ifndef ACTIVATION
#define ACTIVATION ACTIVATION_SILU
#endif

DEV float activated(float gate, float up) {
  if constexpr (ACTIVATION == ACTIVATION_SILU) return silu(gate) * up;
  if constexpr (ACTIVATION == ACTIVATION_GELU) return gelu(gate) * up;
  if constexpr (ACTIVATION == ACTIVATION_SIGMOID) return sigmoid(gate) * up;
  if constexpr (ACTIVATION == ACTIVATION_RELU) return (gate < 0.f ? 0.f : gate) * up;
  gate = gate > 7.f ? 7.f : gate, up = up > 7.f ? 7.f : up < -7.f ? -7.f : up;
  return gate * sigmoid(1.702f * gate) * (up + 1.f);
}

// Every tensor type, under its GGUF name.
#pragma once
#include "codebooks.h"
#include "floats.h"
#include "k_blocks.h"
#include "small_blocks.h"

// Calls use(Type()) with the index'th of the types.
template <class Type, class... Others, class Use> DEV void with_type(int index, Use use) {
  if constexpr (sizeof...(Others) > 0) {
    if (index > 0) return with_type<Others...>(index - 1, use);
  }
  use(Type());
}

// The table of lane-wise operations. An operation's C++ signature gives its operand types:
// a `bool` is the lane's bit of a mask, and a Carried result writes a mask as well.
#pragma once

#include <span>
#include <utility>

#include "instruction.h"

struct VectorOp {
  const char* name;
  LaneFunction lanes;
  Type result, sources[3];
  bool carries;
};

template <class T>
INLINE T lane_value(const u32* rows, int lane) {
  if constexpr (is_wide(type_of<T>)) return from_words<T>(rows[lane], rows[LANES + lane]);
  else return from_words<T>(rows[lane], 0);
}

template <class T>
INLINE void set_lane(u32* rows, int lane, T value) {
  if constexpr (requires { value.carry; }) {
    set_lane(rows, lane, value.value);
    rows[2 * LANES + lane] = value.carry;
  } else {
    rows[lane] = to_words(value);
    if constexpr (is_wide(type_of<T>)) rows[LANES + lane] = to_words(value) >> 32;
  }
}

template <class F, class R, class A, class B = void, class C = void>
__attribute__((flatten)) void each_lane(u32* __restrict out, const u32* a, const u32* b, const u32* c) {
  EACH_LANE {
    if constexpr (type_of<B> == Type::None) set_lane(out, lane, F{}(lane_value<A>(a, lane)));
    else if constexpr (type_of<C> == Type::None)
      set_lane(out, lane, F{}(lane_value<A>(a, lane), lane_value<B>(b, lane)));
    else set_lane(out, lane, F{}(lane_value<A>(a, lane), lane_value<B>(b, lane), lane_value<C>(c, lane)));
  }
}

template <class F, class R, class... A>
constexpr VectorOp describe(const char* name, R (F::*)(A...) const) {
  return {name, each_lane<F, R, A...>, type_of<R>, {type_of<A>...}, requires(R result) { result.carry; }};
}

template <class F>
constexpr VectorOp op(const char* name, F) { return describe(name, &F::operator()); }

// An integer operation's form with the clamp modifier is listed as "NAME clamp", and a form that
// gfx12 computes differently as "NAME gfx12".
extern const std::span<const VectorOp> INTEGER_OPS, FLOAT_OPS, COMPARE_OPS;

void run_plain(Wave&, const Instruction&);   // the same as run_vector, if is_plain()
void run_vector(Wave&, const Instruction&);
void run_pair(Wave&, const Instruction&);    // this entry and the next, both reading before either writes
void run_uniform(Wave&, const Instruction&); // one lane's result, to a scalar register
bool is_plain(const Instruction&);

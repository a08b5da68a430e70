// How product_amd.hip's tokens come from the operand, where they lie, to a stage in shared memory.
// A stage has a step's columns for every token. Eight lanes bring a token's, a piece each.
#pragma once
#include "finish.h"

constexpr int STEP_HALVES = 4, STEP_COLUMNS = 16 * STEP_HALVES, BLOCK_STEPS = BLOCK / STEP_COLUMNS;
constexpr int STEP_BYTES = OPERAND_BLOCK_BYTES / BLOCK_STEPS, PIECE_LANES = STEP_BYTES / sizeof(Words4);
static_assert(PIECE_LANES == NORM_LANES, "the lanes that bring a token also find its factor");

// One wave can bring the fewest tokens. Each then has stages of its own, and waits for no other.
constexpr bool OWN_STAGES = TOKENS * PIECE_LANES == WAVE;
constexpr int FEEDS = OWN_STAGES ? ROW_WAVES : 1, FEED_THREADS = ROW_WAVES * WAVE / FEEDS;
constexpr int PIECES = TOKENS * PIECE_LANES / FEED_THREADS;

struct Stage {
  Words4 tokens[TOKENS][PIECE_LANES + 1];  // one more, so that neighbouring tokens start in other banks
};
struct Pieces {
  Words4 at[PIECES];
};

// What is found once for each token.
struct TokenNotes {
  int shifts[FEEDS][TOKENS];
  float factors[TOKENS];  // its norm's scale, times 2^shift
  int out_rows[TOKENS];
};

struct Feed {
  const Operand input;  // a copy: through a reference, LLVM forgets that its pointers are to global memory
  const Tokens& tokens;
  TokenNotes& notes;
  const u32 index, thread;
  u32 offsets[PIECES];
  bool uneven = false;

  DEV Feed(const Operand& input, const Tokens& tokens, TokenNotes& notes)
      : input(input),
        tokens(tokens),
        notes(notes),
        index(OWN_STAGES ? wave_index() : 0),
        thread(threadIdx.x % FEED_THREADS) {
    UNROLL for (int i = 0; i < PIECES; i++)
      offsets[i] = tokens.input_row(token(i)) * input.block_count * OPERAND_BLOCK_BYTES + piece() * sizeof(Words4);
  }

  // For the wave's own tokens, so `uneven` is all that it needs to know.
  DEV void take_notes(float eps) {
    constexpr int LANES = PIECE_LANES / PIECES;
    const int noted = thread / LANES, row = tokens.input_row(noted), out_row = tokens.output_row(noted);
    const RowShift found = row_shift<LANES>(input, row, thread);
    uneven = found.uneven;
    if (thread % LANES == 0) notes.shifts[index][noted] = found.shift;
    if (index == 0 && thread % LANES == 0) notes.out_rows[noted] = out_row;
    wave_barrier();
    NO_UNROLL for (int i = 0; i < PIECES && index == 0; i++) {
      const float scale = norm_scale(input, shuffle(row, token(i) * LANES % WAVE), eps, thread);
      if (piece() == 0) notes.factors[token(i)] = scale * two_to(notes.shifts[0][token(i)]);
    }
  }

  DEV Pieces load(u32 block, int step) const {
    const u8* first = input.blocks + block * OPERAND_BLOCK_BYTES;
    Pieces pieces;
    UNROLL for (int i = 0; i < PIECES; i++)
      pieces.at[i] = *(const Words4*)(first + (u32)unhoisted(offsets[i]) + step * STEP_BYTES);
    return pieces;
  }

  // Returns once the whole stage may be read.
  DEV void store(Stage& stage, const Pieces& pieces, u32 step) const {
    UNROLL for (int i = 0; i < PIECES; i++) stage.tokens[token(i)][piece()] = pieces.at[i];
    if (__builtin_expect(uneven, false)) level(stage, step);
    if constexpr (OWN_STAGES) wave_barrier();
    else shared_barrier();
  }

 private:
  DEV u32 token(int i) const {
    return (thread / WAVE * PIECES + i) * (WAVE / PIECE_LANES) + thread % WAVE / PIECE_LANES;
  }
  DEV u32 piece() const { return thread % PIECE_LANES; }

  DEV void level(Stage& stage, u32 step) const {
    const u32 group = (step * STEP_BYTES + unhoisted(piece()) * sizeof(Words4)) / GROUP_BYTES;
    NO_UNROLL for (int i = 0; i < PIECES; i++) {
      const u32 own = unhoisted(token(i)), size = sizes_of(input, tokens.input_row(own))[group];
      const u32 factor = RowShift{notes.shifts[index][own], true}.leveller(size);
      Words4& words = stage.tokens[own][piece()];
      UNROLL for (int word = 0; word < 4; word++) words.at[word] = multiply_halves(words.at[word], factor);
    }
  }
};

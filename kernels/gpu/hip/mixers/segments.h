// Attention's arithmetic, and where its partial results lie. segments.py is the host's side.
//
// Keys are cut into segments at fixed positions. Each segment's softmax starts from nothing and
// advances a page at a time, and a row's result is the left fold of its segments. A sequence with
// many rows is *unsplit*: a workgroup folds as it goes, and keeps one partial for each row and head.
// One with few is *split* (split-KV): workgroups divide its segments and keep them all, and merge.hip
// folds. Both do the same operations in the same order, so the choice cannot change a bit.
// Pages that lie wholly before a window are skipped, which equals passing them masked.
// Macros: FIRST_PAGES, TOP_LEVEL, the op's WINDOW and CAUSAL, and IMAGES if its rows may see ahead.
#pragma once
#include "mixers/softmax.h"

// The first FIRST_PAGES pages are a segment each. After them, segments double in size each time
// that the position quadruples: short contexts still spread out, and long ones have few partials.
// With a window they stop growing at TOP_LEVEL, so that a far window spreads out as a near one does.
DEV int segment_level(int page) {
  const int level = (33 - leading_zeros((u32)page / FIRST_PAGES)) / 2;
  return WINDOW ? smaller(level, TOP_LEVEL) : level;
}

DEV int segment_of(int page) {
  const int level = segment_level(page);
  return (page >> level) + FIRST_PAGES / 2 * ((1 << level) - 1);
}

// The first page, from this one on, that starts a segment.
DEV int segment_boundary(int page) {
  const int size = 1 << segment_level(page);
  return (page + size - 1) & -size;
}

DEV int rows_ahead(const ImageRow* images, int row) { return IMAGES ? images[row].ahead : 0; }

struct Placement {
  int first_row, rows, start, first_page;  // no rows past the live sequences
  int first_place;
  int row_places;  // 1 if unsplit
  DEV int pages() const { return (u32)(start + rows + PAGE_TOKENS - 1) / PAGE_TOKENS; }
  // The first and the last position that a row sees, apart from `first_key` and `rows_ahead`.
  DEV int first_seen(int row) const { return WINDOW ? larger(start + row + 1 - WINDOW, 0) : 0; }
  DEV int last_seen(int row) const { return start + (CAUSAL ? row : rows - 1); }
  DEV int pages_seen() const { return pages() - first_seen(0) / PAGE_TOKENS; }
  DEV int first_segment() const { return WINDOW ? segment_of(first_seen(0) / PAGE_TOKENS) : 0; }
  DEV int place(int row) const { return first_place + row * row_places; }
};

// Places sequence `first + lane`. Sequences are split in order, for as long as spare places last.
// Every wave can work this out from the table, which is cheaper than a launch that does it once.
DEV Placement place_sequences(const StepTable& table, const Partials& partials, int first, int& asked,
                              int lane) {
  const Sequence sequence = table.sequences[smaller(first + lane, table.sequence_capacity - 1)];
  const bool live = first + lane < table.counts->sequences;
  Placement placed = {sequence.first_row, live ? sequence.rows : 0, live ? sequence.start : 0,
                      sequence.first_page};
  const int segments = segment_of(larger(placed.pages() - 1, 0)) + 1 - placed.first_segment();
  int wanted = placed.rows * (segments - 1);
  if (placed.rows > partials.split_rows || wanted > partials.spare_places) wanted = 0;
  const int through = running_sum(wanted, asked, lane);
  placed.first_place = placed.first_row + smaller(through - wanted, partials.spare_places);
  placed.row_places = wanted && through <= partials.spare_places ? segments : 1;
  return placed;
}

DEV Placement placement_in(int lane, const Placement& placed) {
  return {broadcast(placed.first_row, lane),   broadcast(placed.rows, lane),
          broadcast(placed.start, lane),       broadcast(placed.first_page, lane),
          broadcast(placed.first_place, lane), broadcast(placed.row_places, lane)};
}

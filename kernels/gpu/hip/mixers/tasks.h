// Deals a step's attention out to workgroups. Macros: GROUP, the query heads of a KV head, and QUERIES.
//
// A sequence's queries for one KV head are numbered row * GROUP + head, and taken QUERIES at a time.
// A task is one such batch and a run of whole segments: all of them, if the sequence is unsplit.
#pragma once
#include "mixers/segments.h"

struct Task {
  Placement sequence;
  int first_query, queries;
  int last_position;         // that its last query sees
  int first_page, end_page;  // equal when there is nothing to do

  // Whether a query may have its last key in the page, or keys there that it does not see.
  DEV bool is_edge(int page, int first_key) const {
    const int low = larger(first_key, WINDOW ? last_position + 1 - WINDOW : 0);
    return page * PAGE_TOKENS < low || (page + 1) * PAGE_TOKENS > sequence.last_seen(first_query / GROUP);
  }
};

// What becomes of the sums at the end of a page.
struct Ending {
  bool closes;    // the segment ends
  bool folds;     // and joins the ones before it
  bool hands_in;  // and the result is a partial
  int offset;     // from a query's first partial
};

DEV Ending ending_at(const Task& task, int page, int heads) {
  const bool unsplit = task.sequence.row_places == 1, last = page + 1 == task.end_page;
  const int segment = segment_of(page);
  return {last || segment_boundary(page + 1) == page + 1,
          unsplit && segment > (WINDOW ? segment_of(task.first_page) : 0), last || !unsplit,
          unsplit ? 0 : (segment - task.sequence.first_segment()) * heads};
}

DEV int batches_of(const Placement& placed) { return divide_up(placed.rows * GROUP, QUERIES); }

// The pages in each task of a split sequence, such that there are about `wanted` of those tasks.
DEV int task_span(const StepTable& table, const Partials& partials, int wanted, int lane) {
  int pages = 0, asked = 0;
  NO_UNROLL for (int first = 0; first < table.sequence_capacity; first += WAVE) {
    const Placement placed = place_sequences(table, partials, first, asked, lane);
    if (placed.row_places > 1) pages += batches_of(placed) * placed.pages_seen();
  }
  return larger(divide_up(broadcast(wave_sum(pages), 0), wanted), 1);
}

DEV Task task_within(const Placement& placed, const ImageRow* images, int index, int span) {
  // The batches that read the same pages run together, and the longest tasks start first.
  const int batches = batches_of(placed), run = index / batches;
  Task task = {placed, (batches - 1 - index % batches) * QUERIES};
  task.queries = smaller(QUERIES, placed.rows * GROUP - task.first_query);
  const int last_row = (task.first_query + task.queries - 1) / GROUP;
  task.last_position = placed.last_seen(last_row) + rows_ahead(images, placed.first_row + last_row);
  task.first_page = placed.first_seen(task.first_query / GROUP) / PAGE_TOKENS;
  task.end_page = task.last_position / PAGE_TOKENS + 1;
  if (placed.row_places > 1) {
    const int from = placed.first_seen(0) / PAGE_TOKENS + run * span;
    task.end_page = smaller(segment_boundary(from + span), task.end_page);
    task.first_page = smaller(larger(run ? segment_boundary(from) : 0, task.first_page), task.end_page);
  }
  return task;
}

// There are at most `wanted` tasks, plus one for each batch.
DEV Task find_task(const StepTable& table, const ImageRow* images, const Partials& partials, int wanted,
                   int index, int lane) {
  const int span = task_span(table, partials, wanted, lane);
  int asked = 0, dealt = 0;
  NO_UNROLL for (int first = 0; first < table.sequence_capacity; first += WAVE) {
    const Placement placed = place_sequences(table, partials, first, asked, lane);
    const int tasks = batches_of(placed) * (placed.row_places > 1 ? divide_up(placed.pages_seen(), span) : 1);
    const int through = running_sum(tasks, dealt, lane);
    if (const u32 votes = ballot(index < through)) {
      const int owner = first_lane(votes);
      return task_within(placement_in(owner, placed), images, index - broadcast(through - tasks, owner),
                         span);
    }
  }
  return {};
}

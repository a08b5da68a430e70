// The library of one float tensor type, named by TYPE.
#include "float_panel.h"

#define ELEMENT PASTE(ELEMENT_, TYPE)
#define RUN 256  // columns summed apart from the rest, which bounds the rounding error

static void repack(const uint8_t *file_rows, long rows, long columns, uint8_t *panel) {
  const long size = element_bytes(ELEMENT);
  for (long column = 0; column < columns; column++)
    for (long row = 0; row < rows; row++)
      memcpy(panel + (column * PANEL + row) * size, file_rows + (row * columns + column) * size, size);
}

static void multiply(const PanelMatrix *matrix, const uint8_t *panel, Input input, float sums[][PANEL]) {
  for (long column = 0; column < matrix->columns; column += RUN) {
    const uint8_t *run = panel + column * PANEL * element_bytes(ELEMENT);
    FloatProduct product = {
        .panel = run,
        .upcoming = run + PREFETCH_AHEAD,
        .depth = matrix->columns - column < RUN ? matrix->columns - column : RUN,
        .x = input.values + column,
        .x_stride = matrix->columns + FLOAT_PADDING,
        .out = sums[0],
        .out_stride = PANEL,
        .accumulate = column > 0,
    };
    multiply_floats(ELEMENT, &product, input.tokens);
  }
}

static void read_row(const PanelMatrix *matrix, const uint8_t *panel, int row, float *out) {
  for (long column = 0; column < matrix->columns; column++)
    out[column] = load_elements(ELEMENT, panel, column * PANEL + row - row % LANES)[row % LANES];
}

const Codec codec = {QUOTE(TYPE) "/float-panel/" ROUTE_NAME, repack, multiply, NULL, read_row};

// The Sample op, in two kernels and with no sort. Its tiling never depends on the row count.
//
// It is Gumbel-max: the token is the argmax of logit / T + noise(seed, position, token). A maximum can be
// taken in pieces, and a filter is only a floor under the logits.
//
//   logits     | chunk | chunk | chunk | ...    summarize_logits: a wave for each chunk
//                  v       v       v
//   summaries    best, mass, noise's winner
//                  +-------+-------+--> token   choose_token: a workgroup for each row, which
//                                               reads again only the chunks that reach the floor
#include "summarize.h"
#include "choose.h"

// A workgroup for each class of each row names its candidates, and a wave rescores each from the matrix.
//
// Some are sure: those with the best estimates. With a temperature, half are drawn: the best of the rest once
// the verifier's noise is added. So a winner from far down is found too. The drawn are also a sample of the
// tail, and each stands for one over its chance of being drawn, which is how the filters see all the rest.
#include "read.h"
#include "sampler/common.h"

constexpr int THREADS = CLASS_PLACES * WAVE;
constexpr int RUNS = (CLASS_RUNS + THREADS - 1) / THREADS;  // for a thread
constexpr int QUARTERS = COPY_COLUMNS / BLOCK * 4;

// A Key is a Level whose low bits give way to a place in the class. 0 is no token.
typedef u32 Key;
constexpr u32 PLACE_BITS = MOST_CLASS_ROWS - 1;
DEV Key key_of(float value, int place) { return (level_of(value) & ~PLACE_BITS) | place; }

// Every wave ranks the best keys of all the threads. A thread's second best is seldom wanted, and is lost.
struct Ranking {
  Key keys[CLASS_PLACES];

  DEV Ranking(Key (&shared)[THREADS], Key own) {
    shared[threadIdx.x] = own;
    __syncthreads();
    UNROLL for (int i = 0; i < CLASS_PLACES; i++) keys[i] = shared[i * WAVE + threadIdx.x % WAVE];
  }

  DEV Key take_best() {
    Key best = 0;
    UNROLL for (int i = 0; i < CLASS_PLACES; i++) best = larger(best, keys[i]);
    best = wave_max(best);
    UNROLL for (int i = 0; i < CLASS_PLACES; i++) keys[i] = keys[i] == best ? 0 : keys[i];
    return best;
  }
};

DEV float exact_logit(const DraftHead& head, int token, const float* x) {
  Floats4 sums = {};
  NO_UNROLL for (int task = threadIdx.x % WAVE; task < QUARTERS; task += WAVE) {
    const int block = task / 4, quarter = task % 4;
    read_head(head, token, block, quarter, [&](int half, Floats4 weights) {
      const Floats4 values = *(const Floats4*)(x + block * BLOCK + 16 * half + 4 * quarter);
      UNROLL for (int i = 0; i < 4; i++) sums.at[i] = fused(weights.at[i], values.at[i], sums.at[i]);
    });
  }
  return wave_sum((sums.at[0] + sums.at[1]) + (sums.at[2] + sums.at[3]));
}

KERNEL(THREADS) rescore_best(const DraftArguments given) {
  __shared__ Key shared[2][THREADS];
  await_inputs();
  const int row = blockIdx.y, token_class = blockIdx.x, wave = wave_index();
  const u16* estimates = given.estimates + (u64)row * COPY_ROWS + token_class * CLASS_ROWS;
  Words4 runs[RUNS];
  UNROLL for (int run = 0; run < RUNS; run++)
    runs[run] = ((const Words4*)estimates)[smaller(run * THREADS + (int)threadIdx.x, CLASS_RUNS - 1)];
  const Sample sample = given.table.samples[row];
  if (row >= given.table.counts->samples) return;

  const auto own_best = [&](auto key_for) {
    Key best = 0;
    UNROLL for (int at = 0; at < 8 * RUNS; at++) {
      const int place = (at / 8 * THREADS + threadIdx.x) * 8 + at % 8;
      const Key key = key_for(half_at(runs[at / 8].at, at % 8), place);
      best = larger(best, place < CLASS_ROWS && token_at(token_class, place) < VOCABULARY ? key : 0);
    }
    return best;
  };

  const bool drawing = sample.temperature > 0.0f && sample.top_logprobs == 0;  // that list ignores the noise
  const int sure = drawing ? CLASS_PLACES / 2 : CLASS_PLACES;
  const Key best = own_best([](float estimate, int place) { return key_of(estimate, place); });
  Ranking by_estimate(shared[0], best);
  Key picked = 0, floor = 0;
  NO_UNROLL for (int rank = 0; rank < sure; rank++) {
    floor = by_estimate.take_best();
    if (rank == wave) picked = floor;
  }

  float count = 1;
  if (drawing) {
    const GumbelMax noise(sample);
    const int taken = best >= floor ? best & PLACE_BITS : -1;
    Ranking with_noise(shared[1], own_best([&](float estimate, int place) {
      const float gumbel = noise.rough_gumbel(token_at(token_class, place));
      return place == taken ? 0 : key_of(fused(gumbel, sample.temperature, estimate), place);
    }));
    if (wave >= sure) {
      NO_UNROLL for (int rank = sure; rank <= CLASS_PLACES; rank++) {
        floor = with_noise.take_best();
        if (rank == wave) picked = floor;
      }
      // It was drawn because its noise beat the first that was left, and that chance is Gumbel's tail.
      const float rate = noise.odds(from_half(estimates[picked & PLACE_BITS]), value_at(floor & ~PLACE_BITS));
      // A short top-k lies almost wholly among the candidates, and there such guesses only add noise.
      if (!has_top_k(sample) || sample.top_k > CLASSES * sure / 2)
        count = smaller(reciprocal(larger(1.f - exponential(-rate), 0.f)), CLASS_ROWS * 1.f);
    }
  }

  Candidate candidate = {0, -INFINITE, 0};
  if (picked) {
    const int token = token_at(token_class, picked & PLACE_BITS);
    const float factor = given.matrix_scale ? *given.matrix_scale : 1.f;
    candidate = {token, exact_logit(given.head, token, given.normed[row]) * factor, count};
  }
  if (threadIdx.x % WAVE == 0)
    given.candidates[(row * CLASS_PLACES + wave) * CLASSES + token_class] = candidate;
}

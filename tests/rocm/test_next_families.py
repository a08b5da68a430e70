"""Qwen3-Next, Flash-Next and LFM2, with the emulated GPU as their device."""

from contextlib import closing

import numpy as np
import pytest

from samebit.kernels import ops, sparse_ops
from samebit.kernels.checks.check import relative_error
from samebit.kernels.checks.mixers import ATTENTION_TOLERANCE
from samebit.kernels.checks.playback import Player, SequenceRows, Subject, normal_rows, pages_needed
from samebit.kernels.checks.rig import Operands
from samebit.kernels.devices import open_backend
from samebit.kernels.gpu import sparse
from samebit.kernels.memory import I32, U8, Buffer
from samebit.kernels.reference.backend import ReferenceBackend
from tests.architectures import test_next_heads
from tests.architectures.test_next_families import (  # noqa: F401
    test_past_its_top_k_flash_next_decodes_the_bits_that_it_scores,
)
from tests.engine import test_oracle
from tests.rocm.checking import run_check
from tests.rocm.probing import stand_in_count

pytestmark = pytest.mark.slow


@pytest.fixture
def device(rocm):
    return "rocm"


@pytest.mark.parametrize("name", ["qwen3next", "qwen4exp", "lfm2moe"])
def test_the_oracle_matches(shared, device, name):
    test_oracle.test_logprobs_match_transformers(shared, device, name, 0.03)


def test_flash_nexts_head_matches_its_oracle(shared, device, tmp_path):
    test_next_heads.test_flash_nexts_mtp_head_matches_its_oracle(shared, device, tmp_path, "apart")


def test_rows_that_take_turns_to_choose_get_the_same_blocks(rocm, monkeypatch):
    """As they must at a long context, where one step's scores would be too large."""
    together = run_check("choose-blocks-5x32")
    monkeypatch.setattr(sparse, "SCORES_BYTES", 24 * 48 * 4)  # 24 rows, so that a turn ends within a tile
    in_turns = run_check("choose-blocks-5x32")
    assert in_turns.passed and in_turns.digest == together.digest


def last_row_of_sparse_attention(backend, length):
    """Flash-Next's heads and 512 blocks, for one KV head: the result, and the instructions that it took."""
    make, heads, dim, keep, step, counts = Operands(), 12, 256, 512, 1024, []
    size = ops.KvCache.page_bytes("f16", 1, dim)
    pool = Buffer.new("pages", pages_needed([length]), 2 * size, U8)
    cache = ops.KvCache(pool.columns(size), pool.columns(size, size), "f16", "f16", 1, dim, length + 16)
    q, kv, out, angles = (make.activations(step, w) for w in (2 * heads * dim, dim, heads * dim, 64))
    chosen, norm = Buffer.new("chosen", step, keep, I32), make.norm(dim)

    def program(table):
        n = table.rows.rows
        rope = ops.Rope(angles.take(n), False)
        store = sparse_ops.StoreSparseKv(table, kv.take(n), kv.take(n), norm, rope, cache)
        rows = q.take(n), norm, rope, cache, heads, chosen.take(n), out.take(n)
        attend = [sparse_ops.SparseAttend(table, *rows)] if n == 1 else []
        return [ops.Angles(table, (0.01,) * 32, rope.angles), store, *attend]

    constants = {q.take(1): make.rng.standard_normal((1, q.width), np.float32)}
    constants[chosen.take(1)] = np.sort(make.rng.permutation(length // 4)[:keep]).astype(np.int32)[None]
    subject = Subject(
        program, {kv: normal_rows(make.rng, dim, [length])}, [out], [length], constants=constants
    )
    stores = [[SequenceRows(0, min(step, length - 1 - done))] for done in range(0, length - 1, step)]
    schedule, player = [*stores, [SequenceRows(0, 1)]], Player(backend, subject, step)

    def counted():
        for rows in schedule:
            counts.append(stand_in_count("Instructions"))
            yield rows

    player.prepare([schedule])
    return player.play(counted(), 0)[0][-1], stand_in_count("Instructions") - counts[-1]


def test_attention_costs_the_same_at_twice_the_context(rocm):
    costs = []
    for length in (2203, 4407):
        with closing(open_backend("rocm")) as gpu:
            result, cost = last_row_of_sparse_attention(gpu, length)
        exact, _ = last_row_of_sparse_attention(ReferenceBackend(), length)
        assert relative_error(result, exact) < ATTENTION_TOLERANCE
        costs.append(cost)
    print(f"wave instructions: {costs}")
    assert costs[0] > 50_000 and costs[1] == pytest.approx(costs[0], rel=0.02)

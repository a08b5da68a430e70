"""Attention's rescaling and kept totals on the models of both makers' GPUs, and the shapes for wgmma."""

import numpy as np
import pytest

from samebit.kernels.checks import mixers
from samebit.kernels.checks.mixers import Heads
from samebit.kernels.checks.playback import SequenceRows, normal_rows
from samebit.kernels.gpu.launch import Lowering
from samebit.kernels.gpu.mixers import hopper
from samebit.kernels.gpu.mixers.segments import FIRST_PAGES
from samebit.kernels.gpu.targets import TARGETS
from samebit.kernels.ops import HEAD_DIMS, LATENT_KEY
from samebit.kernels.table import PAGE_TOKENS

START = FIRST_PAGES * PAGE_TOKENS  # of the first segment with more than one page
LENGTH, ROWS = START + 150, 132  # too many rows to be split


@pytest.mark.slow
@pytest.mark.parametrize(
    "shape", [Heads(1, 1, 256, False, magnitude=0), Heads(1, 1, LATENT_KEY, False, magnitude=0)], ids=str
)
def test_a_top_that_rises_within_a_segment_gives_the_same_bits_in_a_prefill_and_a_decode(
    backend, monkeypatch, shape
):
    """A segment's second page raises some queries' tops, and stays within the slack of the others'."""

    def rising_rows(rng, width, lengths):
        (rows,) = normal_rows(rng, width, lengths)
        if len(drawn) == 0:  # the keys
            rows[START + PAGE_TOKENS :] *= np.float32(2.2)
        drawn.append(rows)
        return [rows]

    def choose(_, key, shapes):
        return max(shapes, key=lambda each: each.queries) if int(key.split()[4]) > 8 else shapes[0]

    drawn = []
    prompt = [SequenceRows(0, LENGTH - ROWS)]
    steps = [prompt, [SequenceRows(0, ROWS - 2)], [SequenceRows(0, 1)], [SequenceRows(0, 1)]]
    schedules = {"whole": [[SequenceRows(0, LENGTH)]], "in steps": steps}
    monkeypatch.setattr(mixers, "usual_schedules", lambda *_: schedules)
    monkeypatch.setattr(mixers, "normal_rows", rising_rows)
    monkeypatch.setattr(Lowering, "choose", choose)
    outcome = mixers._attention(shape, (LENGTH,), backend)
    assert outcome.passed, outcome


@pytest.mark.parametrize("prefill", [False, True])
@pytest.mark.parametrize("dim", [dim for dim in (*HEAD_DIMS, LATENT_KEY) if dim % hopper.SIDE == 0])
def test_crews_ask_for_no_more_than_a_unit_has(dim, prefill):
    """Workers that ask for registers which nobody gives up would wait for ever."""
    gpu, cache = TARGETS["sm_90"], mixers.AttentionLayer(Heads(2, 1, dim, False), [1], 1).cache
    for crews in hopper.shapes(cache, prefill):
        macros = crews.macros(gpu, cache)
        teams = macros["BLOCK_THREADS"] // hopper.TEAM_THREADS
        launched = 2**16 // (macros["BLOCK_THREADS"] * crews.resident) // 8 * 8
        assert (teams - 1) * macros["WORKER_REGISTERS"] + macros["COPIER_REGISTERS"] <= teams * launched
        assert crews.resident * (macros["SHARED_BYTES"] + 1024) <= 228 * 1024
        assert min(macros["HELD_SQUARES"], macros["SHARED_SQUARES"]) >= 0

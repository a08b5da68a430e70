"""The rarer routes of DeltaNet, and when the recurrences store their states."""

import numpy as np
import pytest

from samebit.kernels.checks import mamba, mixers, playback
from samebit.kernels.checks.playback import LENGTHS, SequenceRows, at_once
from samebit.kernels.gpu.mixers.common import store_period
from samebit.kernels.ops import RecurrentState
from samebit.kernels.table import MAX_LOGGED_ROWS
from tests.gpu.test_mixers import CHUNK_BETWEEN_DRAFTS, digests_of_every_shape, passing_digest, use_schedules


def test_every_shape_gives_the_same_bits(gpu, monkeypatch):
    use_schedules(monkeypatch, at_once(LENGTHS))
    digests = digests_of_every_shape(monkeypatch, lambda: mixers._delta_net(1, 2, 3, gpu))
    assert len(digests) >= 2
    assert len(set(digests)) == 1


def test_a_chunk_may_follow_drafts_and_end_in_them(gpu, monkeypatch):
    """Its records then land on those that it replays, and its inputs on those that it convolves."""
    use_schedules(monkeypatch, at_once(LENGTHS), CHUNK_BETWEEN_DRAFTS)
    passing_digest(mixers._delta_net(1, 2, 3, gpu))


@pytest.mark.slow
@pytest.mark.parametrize("drafts", [1, 2])
def test_a_scan_may_start_and_end_anywhere_in_a_run_of_decays(gpu, monkeypatch, drafts):
    """Four long sequences share each large step, and one starts where the ring is still partly empty."""
    firsts, middles = (1, 2, 3, 4), (32, 33, 35, 34)
    steps = [
        [SequenceRows(s, rows) for s, rows in enumerate(firsts)],
        [SequenceRows(s, rows, s % 2, drafts - s % 2) for s, rows in enumerate(middles)],
        [SequenceRows(s, 1) for s in range(4)],
    ]
    lengths = [firsts[s] + middles[s] + s % 2 + 1 for s in range(4)]
    lengths[0] += 4  # the checks put their extreme inputs in this one
    steps.append([SequenceRows(0, 4)])
    use_schedules(monkeypatch, at_once(lengths), steps)
    passing_digest(mixers._delta_net(1, 1, drafts, gpu, lengths))


@pytest.mark.slow
def test_a_lone_row_may_follow_the_longest_replay_or_none(gpu, monkeypatch):
    lone, drafting = [SequenceRows(0, 1)], [SequenceRows(0, 1, 3)]
    steps = [*[lone] * 7, drafting, lone, lone, drafting, *[lone] * 7]
    use_schedules(monkeypatch, [[SequenceRows(0, 4)]] * 6, steps)
    passing_digest(mixers._delta_net(1, 2, 3, gpu, (24,)))


@pytest.mark.slow
def test_decays_may_be_too_small_for_a_float_row_after_row(gpu, monkeypatch):
    """Values are divided by the decays that a run has gathered."""

    def rows(rng, width, lengths):
        drawn = playback.normal_rows(rng, width, lengths)
        is_gate = width == 1
        return [np.abs(each) * 3000 if is_gate else each * 1000 for each in drawn]

    lengths = (130,)
    monkeypatch.setattr(mixers, "normal_rows", rows)
    use_schedules(monkeypatch, at_once(lengths), [[SequenceRows(0, count)] for count in (5, 1, 1, 1, 122)])
    passing_digest(mixers._delta_net(1, 1, 3, gpu, lengths))


@pytest.mark.parametrize("drafts", range(MAX_LOGGED_ROWS + 1))
def test_the_log_holds_a_period_and_a_steps_drafts(drafts):
    assert 1 <= store_period(drafts) <= RecurrentState.log_length(drafts) - drafts


@pytest.mark.slow
@pytest.mark.parametrize(
    ("checks", "check"), [(mixers, mixers._delta_net), (mamba, mamba.mamba)], ids=["delta", "mamba"]
)
def test_a_decoder_stores_its_matrices_only_once_in_a_period(gpu, monkeypatch, checks, check):
    lengths, contents = (30,), []

    def judge(backend, subject, schedules, tolerance):
        player = playback.Player(backend, subject, 32)
        steps = [[SequenceRows(0, 21)], *[[SequenceRows(0, 1)]] * 9]
        player.prepare([steps])
        slots = subject.program(player._plans[1][0].table)[0].state.matrices
        for count in range(1, len(steps) + 1):
            player.play(steps[:count], seed=0)
            contents.append(backend.fetch(slots.whole_rows)()[:, : slots.width].tobytes())

    monkeypatch.setattr(checks, "judge", judge)
    check(1, 1, 3, gpu, lengths)
    assert [22 + i for i in range(9) if contents[i + 1] != contents[i]] == [25, 29]

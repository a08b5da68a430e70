"""The rarer routes of Mamba, and its kernels at real sizes. The common routes are in the kernel checks."""

import pytest

from samebit.kernels.checks import mamba
from samebit.kernels.checks.playback import LENGTHS, SequenceRows, at_once
from samebit.kernels.gpu.report import compile_programs
from samebit.kernels.mamba_ops import Mamba
from tests.gpu.test_mixers import CHUNK_BETWEEN_DRAFTS, digests_of_every_shape, passing_digest
from tests.gpu.test_targets import ready_to_compile

pytestmark = pytest.mark.slow


def use_schedules(monkeypatch, *schedules):
    monkeypatch.setattr(mamba, "usual_schedules", lambda *args: dict(enumerate(schedules)))


def test_every_cut_gives_the_same_bits_when_a_chunk_follows_drafts_and_ends_in_them(gpu, monkeypatch):
    """Its records then land on those that it replays, and its inputs on those that it convolves."""
    use_schedules(monkeypatch, at_once(LENGTHS), CHUNK_BETWEEN_DRAFTS)
    digests = digests_of_every_shape(monkeypatch, lambda: mamba.mamba(2, 1, 3, gpu))
    assert len(digests) >= 2
    assert len(set(digests)) == 1


def test_a_step_may_hold_more_sequences_than_a_wave_has_lanes(gpu, monkeypatch):
    lengths = [22] + [2] * 69
    prompts = [SequenceRows(sequence, length - 1) for sequence, length in enumerate(lengths)]
    use_schedules(monkeypatch, at_once(lengths), [prompts, [SequenceRows(s, 1) for s in reversed(range(70))]])
    passing_digest(mamba.mamba(1, 1, 0, gpu, lengths))


@pytest.mark.parametrize("arch", ["gfx1151", "sm_90"])
@pytest.mark.parametrize("shape", ["nemotron-nano", "nemotron-super"])
def test_the_real_sizes_compile_with_no_spill_or_scratch(shape, arch, request):
    gpu, programs = ready_to_compile(arch, shape, request)
    reports = compile_programs(gpu, [[op for op in each if isinstance(op, Mamba)][:1] for each in programs])
    assert {"mamba_decode", "mamba_prepare", "mamba_scan", "mamba_finish"} <= {
        report.kernel.entry for report in reports
    }
    assert [
        each.kernel.label for each in reports if each.resources.spills or each.resources.scratch_bytes
    ] == []

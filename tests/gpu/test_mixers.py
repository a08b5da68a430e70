"""The rarer routes of attention. The common ones are in the kernel checks."""

from dataclasses import replace

import pytest

from samebit.kernels.checks import mixers
from samebit.kernels.checks.mixers import Heads
from samebit.kernels.checks.playback import LENGTHS, SequenceRows, at_once
from samebit.kernels.gpu.launch import Lowering
from samebit.kernels.gpu.lowering import lower
from samebit.kernels.gpu.mixers import segments
from samebit.kernels.gpu.targets import TARGETS
from samebit.kernels.memory import I32, Buffer, Region, round_up
from samebit.kernels.table import BUCKETS, StepTable, bucket_for

SMALL = Heads(3, 1, 64, gated=False)
CHUNK_BETWEEN_DRAFTS = [
    [SequenceRows(0, 1, 3), SequenceRows(1, 1, 2, 1)],
    [SequenceRows(0, 92, 2, 1), SequenceRows(1, 40), SequenceRows(2, 5, 1, 2)],
    [SequenceRows(0, 43), SequenceRows(1, 27), SequenceRows(2, 3)],
]


def use_schedules(monkeypatch, *schedules):
    monkeypatch.setattr(mixers, "usual_schedules", lambda *args, **kwargs: dict(enumerate(schedules)))


def passing_digest(outcome):
    assert outcome.passed, outcome
    return outcome.digest


def digests_of_every_shape(monkeypatch, check):
    most, digests = 1, []

    def choose(self, key, shapes):
        nonlocal most
        most = max(most, len(shapes))
        return shapes[len(digests) % len(shapes)]

    monkeypatch.setattr(Lowering, "choose", choose)
    while len(digests) < most:
        digests.append(passing_digest(check()))
    return digests


def test_every_attention_shape_gives_the_same_bits(gpu, monkeypatch):
    lengths = (150, 70)
    use_schedules(
        monkeypatch,
        [[SequenceRows(0, 140), SequenceRows(1, 66)], [SequenceRows(1, 1, 3), SequenceRows(0, 10)]],
    )
    digests = digests_of_every_shape(monkeypatch, lambda: mixers._attention(SMALL, lengths, gpu))
    assert len(digests) >= 4
    assert len(set(digests)) == 1


@pytest.mark.parametrize("spare_places", [0, 7, 1000])
def test_sequences_stay_unsplit_once_spare_places_run_out(gpu, monkeypatch, spare_places):
    lengths = (700, 140, 200, 135)
    places = bucket_for(3 * len(lengths)) + spare_places  # each of the decoders' rows has its own
    monkeypatch.setattr(segments, "SUMS_BYTES", places * SMALL.heads * SMALL.dim * 4)
    prompts = [SequenceRows(sequence, length - 3) for sequence, length in enumerate(lengths)]
    decoders = [SequenceRows(sequence, 1, 2) for sequence in (1, 0, 2, 3)]
    use_schedules(monkeypatch, at_once(lengths), [prompts, decoders])
    passing_digest(mixers._attention(SMALL, lengths, gpu))


def test_a_step_may_hold_more_sequences_than_a_wave_has_lanes(gpu, monkeypatch):
    lengths = [66 if sequence % 8 == 0 else 3 for sequence in range(70)]
    prompts = [SequenceRows(sequence, length - 1) for sequence, length in enumerate(lengths)]
    use_schedules(monkeypatch, at_once(lengths), [prompts, [SequenceRows(s, 1) for s in reversed(range(70))]])
    passing_digest(mixers._attention(SMALL, lengths, gpu))


def test_pages_and_slots_may_lie_past_four_gigabytes(device, gpu, monkeypatch):
    if device != "cuda":
        pytest.skip("needs 10 GB of device memory: run with --device cuda")
    new = Buffer.new

    def spread_out(name, rows, *args):
        buffer, stride = new(name, rows, *args), round_up(4_500_000_000 // max(rows - 1, 1), 256)
        if name not in ("pages", "slots"):
            return buffer
        return replace(buffer, region=Region(name, rows * stride), stride=stride)

    monkeypatch.setattr(Buffer, "new", spread_out)
    passing_digest(mixers._attention(SMALL, LENGTHS, gpu))
    passing_digest(mixers._delta_net(1, 2, 3, gpu))


@pytest.mark.parametrize(("context", "megabytes"), [(512, 130), (262_144, 205)])
def test_attention_scratch_stays_modest(context, megabytes):
    layer = mixers.AttentionLayer(Heads(24, 4, 256, gated=True), [1], BUCKETS[-1])
    layer.cache = replace(layer.cache, context=context)
    for rows in BUCKETS:
        sequences = min(rows, 32) if context > 512 else 1
        whole = Buffer.new("table", 1, StepTable.size(rows, sequences, 1, 1), I32)
        program = layer.program(StepTable.within(whole, rows, sequences, 1))
        assert lower(TARGETS["gfx1151"], program, {}).scratch.peak_bytes < megabytes * 1e6

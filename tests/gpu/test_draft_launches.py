"""The ops around an MTP head's block, which share launches."""

import numpy as np
import pytest

from samebit.engine.files.synthetic import write_header_only
from samebit.engine.options import EngineOptions
from samebit.engine.startup.opening import open_model
from samebit.kernels import ops
from samebit.kernels.checks.drafts import draft_program
from samebit.kernels.checks.rig import Rig
from samebit.kernels.gpu import shortlist
from samebit.kernels.gpu.lowering import lower
from samebit.kernels.gpu.targets import TARGETS
from samebit.kernels.memory import Buffer, TensorType
from tests.gpu.host.driver import host_gpu
from tests.gpu.steps import MadeUpSteps, fill_table

ENDING = ["round_hidden", "estimate_logits", "rescore_best", "choose_draft"]


@pytest.mark.parametrize(("shape", "most"), [("27b", 12), ("35b-a3b", 15)])
@pytest.mark.parametrize(("kind", "arch"), [("rocm", "gfx1151"), ("cuda", "sm_90")])
def test_a_draft_has_few_launches(shape, most, kind, arch, tmp_path):
    write_header_only(shape, tmp_path / "model.gguf")
    options = EngineOptions(model=str(tmp_path / "model.gguf"), draft="mtp")
    steps = MadeUpSteps(open_model(options, refuse_zeros=False), options, kind, pages=8, slots=1)
    entries = [
        launch.kernel.entry for launch in lower(TARGETS[arch], steps.draft(1, 256).program, {}).launches
    ]
    assert entries[0] == "mtp_input" and entries[-4:] == ENDING and len(entries) <= most, entries


def check_shared_launches(backend, embedding_type):
    rig, rows, width, vocabulary = Rig(backend), 4, 1280, 300
    project, sample = draft_program(rig.matrix(TensorType.Q6_K, vocabulary, width), rows)
    table, hidden, x = sample.table, project.x, rig.activations(rows, width)
    angles, pair = rig.activations(rows, 80), rig.activations(rows, 2 * width)
    ring = Buffer.new("ring", rows, 3 * width)
    program = [
        ops.Angles(table, tuple(np.geomspace(1, 1e-4, 40).tolist()), angles),
        ops.Embed(table, sample.sampled, rig.matrix(embedding_type, vocabulary, width), x),
        ops.PairWithPrevious(table, x, rig.norm(width), hidden, ring, rig.norm(width), pair),
        ops.Normalize(table.live_rows, x, rig.norm(width), hidden),
        ops.Remember(table, hidden, ring),
        project,
        sample,
    ]
    together, *apart = rig.compile([program, *([op] for op in program[:5]), program[5:]])
    assert [call.kernel for call in together.calls] == ["mtp_input", *ENDING]

    host = fill_table(table, sequences=3, rows=1, start=5, logit_rows=1)
    host.rows["token"] = 299, ~3, 17, 0
    backend.write(table.whole, host.words)
    remembered, seen = rig.rng.standard_normal((rows, 3 * width), np.float32), []
    for plans in ([together], apart):
        rig.write(ring, remembered)
        rig.write(sample.sampled, np.array([[0, 0, 0, 123]], np.int32))
        for buffer in (angles, x, pair, hidden):
            rig.write(buffer, np.zeros((0, buffer.width), np.float32))
        for plan in plans:
            plan.run()
        seen.append([rig.read(buffer) for buffer in (angles, x, pair, hidden, ring, sample.sampled)])
    for ours, theirs in zip(*seen, strict=True):
        assert np.isfinite(ours[:3]).all() and ours.tobytes() == theirs.tobytes()


@pytest.mark.slow
def test_shared_launches_give_the_bits_of_separate_ones(gpu, monkeypatch):
    monkeypatch.setattr(shortlist, "LEAST_ROWS", 0)
    check_shared_launches(gpu, TensorType.Q4_K)


@pytest.mark.slow
def test_so_does_nvidias_code(monkeypatch):
    monkeypatch.setattr(shortlist, "LEAST_ROWS", 0)
    with host_gpu() as backend:
        check_shared_launches(backend, TensorType.F16)

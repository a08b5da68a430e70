"""The profiler of steps: its weights, its cases, and a whole run."""

import numpy as np
import pytest

from samebit.kernels.gpu.targets import TARGETS
from samebit.kernels.gpu.tuning import workload
from tests.gpu.profile import timing
from tests.gpu.profile.__main__ import main
from tests.gpu.profile.cases import Case, subjects
from tests.gpu.profile.weights import PERIOD, generated_model


@pytest.mark.parametrize(
    ("name", "sizes"),
    [
        ("decode", (1, 1, 256)),
        ("8xmtp@8k", (8, 4, 8192)),
        ("prefill", (1, 2048, 0)),
        ("prefill9@7", (1, 9, 7)),
    ],
)
def test_a_case_is_read_from_its_name(name, sizes):
    case = Case.named(name, "cuda")
    assert (case.clients, case.rows, case.context) == sizes


@pytest.mark.parametrize("words", [["decode"], ["4b", "prefill9999"], ["4b", "2xprefill"]])
def test_a_bad_command_is_refused(words, capsys):
    with pytest.raises(SystemExit):
        main(words)
    assert "error: " in capsys.readouterr().err


def test_weights_are_sane_and_differ_between_roles_and_experts():
    tensors = generated_model("35b-a3b", layers=4).file.tensors
    gate, up = (tensors[f"blk.0.ffn_{role}_exps.weight"] for role in ("gate", "up"))
    assert np.array_equal(gate.read(1, 3), gate.read(1 + PERIOD, 3))
    assert not np.array_equal(gate.read(0, 1), up.read(0, 1))
    assert len({gate.read(512 * expert, 1).tobytes() for expert in range(256)}) == 256
    assert tensors["blk.0.attn_gate.weight"].values().std() == pytest.approx(2048**-0.5, rel=0.1)


def test_only_a_model_with_a_head_drafts():
    cases = [Case.named(name, "cuda") for name in ("mtp", "decode")]
    for shape, plans in {"tiny": 3, "tiny-gpt-oss": 1}.items():
        assert len(subjects(shape, generated_model(shape), cases, "cuda", TARGETS["sm_90"], "")) == plans


@pytest.mark.slow
def test_it_times_every_launch_and_candidate(gpu_kind, monkeypatch, capsys):
    monkeypatch.setattr(timing, "EVICTING_BYTES", 1 << 16)
    monkeypatch.setattr(timing, "MOST_REPLAYS", 1)
    monkeypatch.setattr(timing, "SHORT_SECONDS", 1000)
    monkeypatch.setattr(timing, "SHORTEST_CHAIN", 2)
    monkeypatch.setattr(timing.probes, "BUSY_STEPS_PER_CALL", 1)
    monkeypatch.setattr(workload, "NOISE_BYTES", 1 << 16)
    main(["tiny-moe", "prefill8", "--device", gpu_kind, "--all-choices", "--only", "attend,routing"])
    out = capsys.readouterr().out
    assert "ms as a graph" in out
    assert "experts have rows" in out
    assert "NaN" not in out
    assert "DIFFER" not in out
    assert "the plan with every candidate 1" in out

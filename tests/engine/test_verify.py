import json
import re
from contextlib import closing
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from samebit.engine import core
from samebit.engine.options import EngineOptions
from samebit.engine.protocol import Load
from samebit.engine.startup.opening import open_model
from samebit.engine.verify import hardware, kernels, run
from samebit.engine.verify.equality import decoded_against_scored, small_against_large_steps
from samebit.engine.verify.probes import all_logits
from samebit.kernels import ops
from samebit.kernels.checks import all_checks
from samebit.kernels.devices import open_backend
from samebit.kernels.errors import DeviceError
from samebit.kernels.memory import TensorType
from samebit.kernels.reference.backend import ReferenceBackend
from samebit.server.cli.main import main
from tests.engine import faulty
from tests.engine.faulty import NonInvariant

FIRST = ["decoded against scored", "small against large steps"]


def verify(generated, device, *flags):
    model = str(generated("tiny", True))
    return main(["verify", "-m", model, "--device", device, "-c", "512", "--prompt-tokens", "300", *flags])


def test_verify_passes_and_writes_a_report(generated, device, tmp_path, capsys):
    flags = "--only", "bits", "--batch-tokens", "384", "--report", str(tmp_path / "report.json")
    assert verify(generated, device, *flags) == 0
    table, report = capsys.readouterr().out, json.loads((tmp_path / "report.json").read_text())
    for name in ("against cached", "against batched", "against drafted", "against direct launches"):
        assert any(name in line and " pass " in line for line in table.splitlines())
    assert report["version"] == 1 and report["speeds"]["decode_tokens_per_second"] > 0
    assert {result["verdict"] for result in report["results"]} == {"pass"}
    assert [result["name"] for result in report["results"][:2]] == FIRST
    assert all(f" s  {stage}\n" in table for stage in ("loading the model", "checking the bits", "in all"))
    assert report["seconds"]["checking the bits"] > 0


def test_verify_fails_on_a_kernel_whose_bits_follow_the_token_count(generated, device, monkeypatch, capsys):
    monkeypatch.setattr(run, "open_backend", lambda *args: NonInvariant(open_backend(*args)))
    assert verify(generated, device, "--only", "bits") == 1
    table = capsys.readouterr().out
    assert table.split()[:4] == ["decoded", "against", "scored", "FAIL"]
    assert "FAIL      tokens or logprobs differ, first at position" in table


@pytest.mark.parametrize(("faulty_from", "failing"), [(257, "384, 512, 600"), (513, "600")])
def test_a_fault_in_large_steps_alone_is_caught(generated, device, monkeypatch, faulty_from, failing):
    monkeypatch.setattr(faulty, "FAULTY_FROM", faulty_from)
    options = EngineOptions(model=str(generated("tiny")), context=700, parallel=1, batch_tokens=600)
    with closing(core.Engine.start(options, NonInvariant(open_backend(device, 1)))) as engine:
        assert decoded_against_scored(engine, 20, 8).verdict == "pass"
        finding = small_against_large_steps(engine, 4200)
        assert engine.batcher.limits == engine.loaded.limits and engine.admission.load == Load()
    assert (finding.verdict, finding.detail) == ("FAIL", f"steps of {failing} rows differ from those of 128")


@pytest.mark.parametrize("flags", [(), ("--full",), ("--only", "kernels")], ids=str)
def test_only_the_default_leaves_out_kernel_checks(generated, device, monkeypatch, flags):
    chosen = []
    monkeypatch.setattr(run, "check_kernels", lambda checks, _: chosen.extend(checks) or [])
    for slow in ("_check_bits", "_check_model"):
        monkeypatch.setattr(run.Verification, slow, lambda *_: [])
    for build in ("for_cpu", "for_gpu"):
        monkeypatch.setattr(run.BuildsAhead, build, lambda *_, **__: None)
    assert verify(generated, device, *flags) == 0
    names, everything = {check.name for check in chosen}, {check.name for check in all_checks()}
    assert chosen[0].family == "attention"
    assert {check.family for check in chosen} == {check.family for check in all_checks()}
    if flags:
        assert names == everything
    else:
        assert {"project-Q4_K", "project-Q6_K"} <= names and len(names) < len(everything) / 2


def test_the_quick_checks_follow_the_model_and_the_cache_types():
    options = EngineOptions(model="unread", key_type="q8_0", value_type="q8_0")
    names = [check.name for check in kernels.quick_checks({TensorType.IQ2_S}, options)]
    assert "project-IQ2_S" in names and "project-Q4_K" not in names
    assert any("q8_0-q8_0" in name for name in names) and not any("f16-f16" in name for name in names)
    for prefix in kernels.ONLY_IN_FULL:
        assert any(check.name.startswith(prefix) for check in all_checks()), prefix


@pytest.mark.parametrize(("dims", "wanted"), [({256}, set()), ({256, 512}, {512}), ({576}, {576})])
def test_the_quick_checks_have_wide_heads_only_where_the_model_does(dims, wanted):
    checks = kernels.quick_checks((), EngineOptions(model="unread", key_type="q8_0"), dims)
    names = " ".join(check.name for check in checks if "attention" in check.name)
    assert {dim for dim in (512, 576) if f"x{dim}-" in names} == wanted


def test_a_report_is_written_when_the_device_fails(generated, tmp_path, monkeypatch):
    def fail(*_):
        raise DeviceError("the GPU failed")

    monkeypatch.setattr(run, "open_backend", fail)
    assert verify(generated, "rocm", "--report", str(tmp_path / "report.json")) == 1
    report = json.loads((tmp_path / "report.json").read_text())
    assert (report["error"], list(report["seconds"])) == ("the GPU failed", ["opening the device"])


@pytest.mark.parametrize(("wrap", "verdict"), [(lambda backend: backend, "pass"), (NonInvariant, "FAIL")])
def test_the_kernel_checks_catch_it_too(device, wrap, verdict):
    checks = [check for check in all_checks() if check.family == "normalize"]
    (finding,) = kernels.check_kernels(checks, lambda: wrap(open_backend(device)))
    assert finding.verdict == verdict


class WrongRope(ReferenceBackend):
    def compile(self, programs):
        def spoil(op):
            return (
                replace(op, rope=replace(op.rope, adjacent_pairs=True)) if isinstance(op, ops.Attend) else op
            )

        return super().compile([[spoil(op) for op in program] for program in programs])


@pytest.mark.parametrize(("backend", "verdict"), [(ReferenceBackend, "pass"), (WrongRope, "FAIL")])
def test_layers_are_compared_on_equal_inputs(generated, backend, verdict):
    options = EngineOptions(model=str(generated("tiny-moe")))
    finding = hardware.check_layers(open_model(options), options, backend, partial(open_backend, "cpu"))
    assert finding.verdict == verdict and finding.detail.startswith("5 layers"), finding
    finding = hardware.check_layers(open_model(options), options, backend, ReferenceBackend, every=False)
    assert finding.verdict == verdict and re.match("[2-4] of 5 layers", finding.detail), finding


def test_divergence_is_judged_unless_the_weights_were_generated(generated):
    with closing(
        core.Engine.start(EngineOptions(model=str(generated("tiny")), device="cpu", context=99))
    ) as engine:
        logits = all_logits(engine, list(range(300, 364)))
    noise = np.random.default_rng(0).standard_normal(logits.shape, np.float32)
    cases = (logits + 0.001 * noise, True), (logits + 0.5 * noise, True), (logits + 0.5 * noise, False)
    verdicts = [hardware.check_divergence(other, logits, judge).verdict for other, judge in cases]
    assert verdicts == ["pass", "FAIL", "measured"]

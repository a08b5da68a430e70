"""The start-up check, with the CPU in a GPU's place. tests/rocm/test_serving.py has it on the emulator."""

import logging
import shutil
from contextlib import closing
from pathlib import Path

import pytest
from msgspec.structs import replace

from samebit.engine.core import Engine
from samebit.engine.options import EngineOptions
from samebit.engine.protocol import Load, SelfCheck
from samebit.engine.verify import startup
from samebit.kernels.cpu.backend import CpuBackend
from samebit.kernels.devices import open_backend
from tests.engine.faulty import NonInvariant

SAMPLE = Path(__file__).with_name("self_check_v1.json")


@pytest.fixture
def check(generated, tmp_path, monkeypatch, caplog):
    """Starts an engine, and gives its check's result."""
    monkeypatch.setattr(startup, "cache_dir", lambda: tmp_path)
    monkeypatch.setattr(startup, "driver_identity", lambda: "a driver")
    caplog.set_level(logging.INFO)

    def check(wrap=lambda backend: backend, device="rocm", **settings):
        options = EngineOptions(model=str(generated("tiny")), **{"context": 128, "parallel": 1} | settings)
        with closing(Engine.start(options, wrap(open_backend("cpu", 1)))) as engine:
            engine.ready, drafter = replace(engine.ready, device=device), engine.drafting
            result = startup.check_at_start(engine)
            assert engine.drafting is drafter and engine.admission.load == Load() and not engine.busy
        return result

    return check


def test_it_runs_once_for_each_fingerprint_and_driver(check, monkeypatch, caplog):
    first = check()
    assert first == SelfCheck("passed", "14 tokens equal, after a prompt of 57", remembered=False)
    assert "self-check passed: " in caplog.text
    assert check(parallel=2) == replace(first, remembered=True)
    assert check(key_type="q8_0") == first
    monkeypatch.setattr(startup, "driver_identity", lambda: "a newer driver")
    assert check() == first
    monkeypatch.setattr(startup, "source_digest", lambda: "a later release")
    assert check() == first
    monkeypatch.setattr(CpuBackend, "tuning", {"product": 1}, raising=False)
    assert check() == first


def test_a_failure_warns_at_every_start_and_says_what_to_send(check, caplog, tmp_path):
    for remembered in (False, True):
        caplog.clear()
        result = check(NonInvariant)
        assert (result.status, result.remembered) == ("failed", remembered)
        (warning,) = [record.message for record in caplog.records if record.levelname == "WARNING"]
        assert "samebit verify --report" in warning and str(*tmp_path.glob("checks/*.json")) in warning


def test_steps_too_small_to_show_a_fault_do_not_vouch_for_larger_ones(check):
    assert check(NonInvariant, batch_tokens=8).status == "passed"
    assert check(NonInvariant).status == "failed"


@pytest.mark.parametrize(("context", "status"), [(2, "skipped"), (5, "passed"), (40, "passed")])
def test_it_fits_a_short_context(check, context, status):
    assert check(context=context).status == status


def test_the_cpu_is_not_checked(check, tmp_path):
    assert check(NonInvariant, device="cpu").status == "skipped" and not list(tmp_path.iterdir())


def test_version_1_is_read_and_anything_else_is_checked_again(check, tmp_path):
    check()
    (path,) = tmp_path.glob("checks/*.json")
    shutil.copy(SAMPLE, path)
    assert check() == SelfCheck("failed", "7 of 14 differ, by up to 0.008, first at position 59", True)
    whole = SAMPLE.read_bytes()
    later, not_text = whole.replace(b'"format": 1', b'"format": 2'), whole.replace(b"differ", b"\xff")
    for damaged in (b"", whole[:50], b"[]", later, not_text):
        path.write_bytes(damaged)
        result = check()
        assert (result.status, result.remembered) == ("passed", False)
    assert check().remembered


def test_a_result_that_cannot_be_kept_is_still_given(check, tmp_path, caplog):
    (tmp_path / "checks").touch()
    assert check().status == "passed"
    assert "will run again at the next start: cannot write" in caplog.text

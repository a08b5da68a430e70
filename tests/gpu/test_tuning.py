"""`samebit tune`, and the file that it keeps."""

import json
import logging
from contextlib import closing
from dataclasses import replace

import pytest

from samebit.kernels import ops
from samebit.kernels.checks.rig import Rig
from samebit.kernels.errors import SamebitError
from samebit.kernels.gpu import probes, small_ops
from samebit.kernels.gpu.backend import open_gpu
from samebit.kernels.gpu.targets import TARGETS
from samebit.kernels.gpu.tuning import stored
from samebit.kernels.gpu.tuning.search import Timing, tune
from samebit.kernels.memory import I32, Buffer
from samebit.server.cli.main import main

GPU = TARGETS["gfx1151"]
SMALL = ["--parallel", "1", "--cache-tokens", "128", "--draft", "none"]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """Tuning files go here, while kernels stay in the shared cache."""
    monkeypatch.setattr(stored, "cache_dir", lambda: tmp_path)
    (tmp_path / "tuning").mkdir()
    return tmp_path / "tuning"


def test_tune_saves_choices_that_the_next_start_uses(gpu_kind, generated, folder, capsys):
    assert (
        main(["tune", "-m", str(generated("tiny")), "--device", gpu_kind, *SMALL, "--batch-tokens=16"]) == 0
    )
    (path,) = folder.iterdir()
    saved, printed = json.loads(path.read_text()), capsys.readouterr().out
    assert saved["format"] == 1
    assert saved["choices"]
    assert all(key in printed for key in saved["choices"])
    with closing(open_gpu(gpu_kind)) as gpu:
        assert gpu.tuning == saved["choices"]


@pytest.mark.slow
def test_tune_runs_layers_that_share_caches_and_windows(gpu_kind, generated, folder):
    model = str(generated("tiny-gemma4-e"))
    assert main(["tune", "-m", model, "--device", gpu_kind, *SMALL, "-c", "128", "--batch-tokens=1"]) == 0
    (path,) = folder.iterdir()
    assert any("window 48" in key for key in json.loads(path.read_text())["choices"])


def test_a_shape_that_changes_the_bits_is_named_and_not_saved(
    gpu_kind, generated, folder, capsys, monkeypatch
):
    lower = small_ops.lower_normalize

    def faulty(lowering, op):
        eps = lowering.choose("planted", [op.norm.eps, 1.0])
        lower(lowering, replace(op, norm=replace(op.norm, eps=eps)))
        lowering.launches[-1] = replace(lowering.launches[-1], choice="planted")

    monkeypatch.setattr(small_ops, "lower_normalize", faulty)
    assert main(["tune", "-m", str(generated("tiny")), "--device", gpu_kind, *SMALL, "--batch-tokens=1"]) == 1
    assert "launch shape 1 of 'planted' changed the results" in capsys.readouterr().err
    assert list(folder.iterdir()) == []


@pytest.mark.parametrize(("extra_launches", "kept"), [(0, 1), (60, 0)])
def test_a_quicker_shape_is_kept_unless_the_step_gets_slower(gpu, monkeypatch, extra_launches, kept):
    """The default repeats its launch 30 times. The other may add more, outside what is timed alone."""
    lower = small_ops.lower_normalize

    def wasteful(lowering, op):
        timed, untimed = lowering.choose("planted", [(30, 0), (1, extra_launches)])
        lower(lowering, op)
        launch = lowering.launches.pop()
        lowering.launches += [replace(launch, choice="planted")] * timed + [launch] * untimed

    monkeypatch.setattr(small_ops, "lower_normalize", wasteful)
    monkeypatch.setattr(probes, "seconds_together", lambda device, calls, graphs: float(len(calls)))
    rig = Rig(gpu)
    x, out = rig.activations(1, 96), rig.activations(1, 96)
    program = [ops.Normalize(Buffer.new("live", 1, 1, I32), x, rig.norm(96), out)]
    rig.compile([program])
    assert list(tune(gpu, [program])) == [Timing("planted", (30.0, 1.0), kept)]


def test_the_cpu_has_nothing_to_tune(capsys):
    assert main(["tune", "-m", "unread.gguf", "--device", "cpu"]) == 1
    assert "only a GPU" in capsys.readouterr().err


def test_only_a_clear_gain_displaces_the_default():
    assert Timing.of("key", (100.0, 99.5, 120.0)).best == 0
    assert Timing.of("key", (100.0, 95.0, 90.0)).best == 2


def test_a_file_of_format_1_opens_and_keeps_other_models_choices(folder):
    (folder / "gfx1151-40.json").write_text('{"format": 1, "choices": {"old": 2, "both": 1}, "later": null}')
    stored.save_tuning(GPU, {"both": 0, "new": 3})
    assert stored.read_tuning(GPU) == {"old": 2, "both": 0, "new": 3}
    assert stored.read_tuning(replace(GPU, units=32)) == {}


@pytest.mark.parametrize(
    ("text", "cause"), [('{"format": 2, "choices": []}', "from a later samebit"), ('{"form', "cannot read")]
)
def test_an_unreadable_file_is_passed_over_and_left_alone(folder, caplog, text, cause):
    stored.tuning_path(GPU).write_text(text)
    with caplog.at_level(logging.WARNING):
        assert stored.read_tuning(GPU) == {}
    assert cause in caplog.text
    with pytest.raises(SamebitError, match=cause):
        stored.save_tuning(GPU, {"key": 1})
    assert stored.tuning_path(GPU).read_text() == text

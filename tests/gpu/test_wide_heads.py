"""Attention at the real sizes of GLM-4.7-Flash and Gemma 4, which come closest to a GPU's limits."""

from dataclasses import replace

import pytest

from samebit.kernels.checks.mixers import AttentionLayer, Heads
from samebit.kernels.gpu.compiler.build import build
from samebit.kernels.gpu.compiler.resources import resources
from samebit.kernels.gpu.launch import Lowering
from samebit.kernels.gpu.lowering import lower
from samebit.kernels.gpu.targets import TARGETS
from samebit.kernels.memory import I32, Buffer
from samebit.kernels.ops import LATENT_KEY
from samebit.kernels.table import BUCKETS, StepTable

LATENT, GEMMA = Heads(20, 1, LATENT_KEY, False), Heads(32, 4, 512, False, keys_as_values=True)


def attend_launch(gpu, shape, rows):
    whole = Buffer.new("table", 1, StepTable.size(rows, 1, 1, 1), I32)
    program = AttentionLayer(shape, [1], rows).program(StepTable.within(whole, rows, 1, 1))
    return next(each for each in lower(gpu, program, {}).launches if each.kernel.entry == "attend")


@pytest.mark.parametrize("arch", ["sm_90", "gfx1151"])
@pytest.mark.parametrize("kind", ["f16", "q8_0"])
@pytest.mark.parametrize("shape", [LATENT, GEMMA], ids=str)
def test_the_largest_batch_that_tuning_may_choose_fits_shared_memory(monkeypatch, shape, kind, arch):
    monkeypatch.setattr(Lowering, "choose", lambda _, key, shapes: max(shapes, key=lambda each: each.queries))
    launch = attend_launch(TARGETS[arch], replace(shape, key_type=kind, value_type=kind), 128)
    assert launch.shared_bytes <= TARGETS[arch].shared_bytes


@pytest.mark.slow
@pytest.mark.parametrize("arch", ["sm_90", "gfx1151"])
@pytest.mark.parametrize("shape", [LATENT, GEMMA], ids=str)
def test_a_prefill_keeps_everything_in_registers(request, shape, arch):
    gpu = TARGETS[arch]
    request.getfixturevalue("rocm") if gpu.vendor == "amd" else pytest.importorskip("cuda.bindings")
    kernel = attend_launch(gpu, shape, BUCKETS[-1]).kernel
    used = resources(build([kernel], gpu)[kernel])["attend"]
    assert (used.spills, used.scratch_bytes) == (0, 0)

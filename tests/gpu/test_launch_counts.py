"""A decoding step of a real shape spends no launch on what a neighbour can do."""

from collections import Counter

import pytest

from samebit.engine.cache.pool import Pools
from samebit.engine.files.synthetic import SHAPES, write_header_only
from samebit.engine.options import EngineOptions
from samebit.engine.startup.limits import wanted_limits
from samebit.engine.startup.opening import open_model
from samebit.engine.startup.programs import Programs
from samebit.kernels.gpu.lowering import lower
from samebit.kernels.gpu.targets import TARGETS

OUTSIDE_THE_LAYERS = 12


@pytest.mark.parametrize(("shape", "each"), [("gemma4-31b", 8), ("gemma4-26b-a4b", 13), ("gpt-oss-20b", 9)])
def test_launches_for_each_layer(shape, each, tmp_path):
    write_header_only(shape, tmp_path / "model.gguf")
    options = EngineOptions(model=str(tmp_path / "model.gguf"))
    model = open_model(options, refuse_zeros=False)
    programs = Programs(model, options, wanted_limits(model, options, "cuda"), Pools.measuring())
    launches = lower(TARGETS["sm_90"], programs.program(programs.buffers.step_key(1, 1)), {}).launches
    entries = Counter(launch.kernel.entry for launch in launches)
    assert len(launches) <= each * SHAPES[shape].layers + OUTSIDE_THE_LAYERS, entries

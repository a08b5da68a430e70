"""Steps of the newer families at their real sizes, as an H100 would run them."""

from collections import Counter

import pytest

from samebit.engine.cache.pool import Pools
from samebit.engine.files.synthetic import SHAPES, write_header_only
from samebit.engine.options import EngineOptions
from samebit.engine.startup.limits import wanted_limits
from samebit.engine.startup.opening import open_model
from samebit.engine.startup.programs import Programs
from samebit.kernels.gpu.lowering import lower
from samebit.kernels.gpu.report import compile_programs
from samebit.kernels.gpu.targets import TARGETS

H100 = TARGETS["sm_90"]
LAUNCHES_FOR_A_LAYER = {
    "glm-4.7-flash": 12.1,
    "gemma4-31b": 8,
    "gemma4-26b-a4b": 11,
    "gpt-oss-20b": 8,
    "nemotron-nano": 4.5,
}
OUTSIDE_THE_LAYERS = 12


def step(shape, rows, folder):
    write_header_only(shape, folder / "model.gguf")
    options = EngineOptions(model=str(folder / "model.gguf"))
    model = open_model(options, refuse_zeros=False)
    programs = Programs(model, options, wanted_limits(model, options, "cuda"), Pools.measuring())
    return programs.program(programs.buffers.step_key(rows, 1))


@pytest.mark.parametrize("shape", LAUNCHES_FOR_A_LAYER)
def test_decoding_spends_no_launch_on_what_a_neighbour_can_do(shape, tmp_path):
    entries = Counter(launch.kernel.entry for launch in lower(H100, step(shape, 1, tmp_path), {}).launches)
    assert entries.total() <= LAUNCHES_FOR_A_LAYER[shape] * SHAPES[shape].layers + OUTSIDE_THE_LAYERS, entries


def staged_products(shape, rows, folder):
    launches = lower(H100, step(shape, rows, folder), {}).launches
    return [launch for launch in launches if launch.kernel.entry == "staged_product"]


def test_busy_experts_take_the_largest_tiles(tmp_path):
    products = [dict(launch.kernel.defines) for launch in staged_products("gpt-oss-20b", 2048, tmp_path)]
    assert {macros["TOKENS"] for macros in products if macros["GROUPED"]} == {160}


@pytest.mark.parametrize("rows", [16, 32, 128, 2048])
def test_a_large_models_products_have_work_for_most_of_the_card(rows, tmp_path):
    """With few tokens, its narrow matrices get there only by splitting their segments."""
    assert min(launch.grid[0] for launch in staged_products("27b", rows, tmp_path)) > 0.8 * H100.units


@pytest.mark.slow
@pytest.mark.parametrize("shape", LAUNCHES_FOR_A_LAYER)
def test_decoding_compiles_and_fits(shape, tmp_path):
    pytest.importorskip("cuda.bindings")
    reports = compile_programs(H100, [step(shape, 1, tmp_path)])
    assert [each.kernel.label for each in reports if each.resources.scratch_bytes] == []
    assert max(each.shared_bytes for each in reports) <= H100.shared_bytes

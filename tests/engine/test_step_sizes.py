"""How large steps are: by device and model, by who else is there, and between checkpoints."""

import pytest
from msgspec.structs import replace

from samebit.engine.files.synthetic import write_header_only
from samebit.engine.options import EngineOptions
from samebit.engine.startup.limits import wanted_limits
from samebit.engine.startup.loading import load
from samebit.engine.startup.memory_plan import RESERVE
from samebit.engine.startup.opening import open_model
from samebit.engine.step.batcher import LARGE_STEPS_UNTIL
from samebit.kernels.table import BUCKETS
from tests.engine.host_time import IdleDevice
from tests.engine.simulation import Simulation


def opened(shape, folder, **settings):
    write_header_only(shape, folder / "model.gguf")
    options = EngineOptions(model=str(folder / "model.gguf"), **settings)
    return open_model(options, refuse_zeros=False), options


def simulated(**sizes):
    defaults = {
        "context": 50_000,
        "pages": 2000,
        "batch_tokens": 4096,
        "shared_tokens": 1024,
        "checkpoints": 0,
    }
    run = Simulation(**defaults | sizes).unchecked()
    run.admission.check_integrity = lambda: None
    return run


def rows_of_steps(run):
    return [sum(piece.rows for piece in pieces) for pieces in iter(lambda: run.busy and run.step(), [])]


@pytest.mark.parametrize(
    ("shape", "on_gpus"),
    [("27b", (1024, 2048)), ("35b-a3b", (4096, 4096)), ("nemotron-nano", (4096, 4096))],
)
def test_only_experts_on_a_gpu_get_large_steps(tmp_path, shape, on_gpus):
    model, options = opened(shape, tmp_path)
    limits = [wanted_limits(model, options, kind) for kind in ("cpu", "rocm", "cuda")]
    assert [each.batch_tokens for each in limits] == [256, *on_gpus]
    assert [(each.shared_rows, each.busy_tokens) for each in limits] == [(256, 0), (1024, 0), (2048, 1024)]
    asked = wanted_limits(model, replace(options, batch_tokens=512), "cuda")
    assert (asked.batch_tokens, asked.shared_rows, asked.busy_tokens) == (512, 512, 0)


def test_a_large_step_is_no_more_work_than_a_mid_sized_models_usual_one(tmp_path, monkeypatch):
    model, options = opened("35b-a3b", tmp_path)
    monkeypatch.setattr("samebit.engine.startup.step_sizes.MID_SIZED", 7e9)  # its layers use 2.4e9
    assert wanted_limits(model, options, "rocm").batch_tokens == 2048


def test_large_steps_give_way_before_the_context_does(tmp_path):
    model, options = opened("tiny-moe", tmp_path, context=8192, parallel=1, checkpoints=0, draft="none")

    def loaded(**settings):
        return load(model, replace(options, **settings), IdleDevice(), lambda _: None)

    large, usual = loaded(), loaded(batch_tokens=2048)
    between = (sum(each.memory.values()) - each.memory["runtime"] for each in (large, usual))
    tight = loaded(device_memory=sum(between) // 2).limits
    assert large.limits.batch_tokens == 4096 and (tight.batch_tokens, tight.context) == (2048, 8192)


def test_large_steps_give_way_before_the_prefix_cache_does(tmp_path):
    model, options = opened("tiny-moe", tmp_path, context=8192, parallel=1, draft="none")

    def loaded(**settings):
        return load(model, replace(options, **settings), IdleDevice(), lambda _: None)

    bare = loaded(checkpoints=0, cache_tokens=8192).memory
    just_enough = int((sum(bare.values()) - bare["runtime"]) / (1 - RESERVE)) + bare["states"] // 2
    usual, default = (loaded(device_memory=just_enough, batch_tokens=rows).limits for rows in (2048, None))
    assert default.checkpoints == usual.checkpoints > 0


def test_a_lone_prompt_takes_large_steps_until_attention_outweighs_them():
    run = simulated()
    run.add(list(range(LARGE_STEPS_UNTIL + 2048)), 1)
    assert rows_of_steps(run) == [4096] * (LARGE_STEPS_UNTIL // 4096) + [1024] * 2


@pytest.mark.parametrize("parallel", [1, 2], ids=["waits", "runs"])
def test_large_steps_end_as_soon_as_another_request_comes(parallel):
    run = simulated(parallel=parallel)
    run.add(list(range(9000)), 1)
    assert run.step()[0].rows == 4096
    run.add([7] * 9000, 1)
    assert sum(piece.rows for piece in run.step()) == 1024


@pytest.mark.parametrize(("streams", "rows"), [(1, 256), (7, 256), (31, 256), (32, 384)])
def test_a_step_beside_streams_is_small_and_fills_its_bucket(streams, rows):
    run = simulated(parallel=40)
    for token in range(streams):
        run.add([token], 50)
    run.step()
    run.add(list(range(100, 9000)), 1)
    assert sum(piece.rows for piece in run.step()) == rows


def test_beside_a_stream_a_deep_prompt_gets_only_the_usual_share():
    run = simulated(busy_tokens=1024, shared_tokens=2048)
    run.add([5], 500)
    run.step()
    deep = run.add(list(range(LARGE_STEPS_UNTIL + 2000)), 1)
    sizes = {}
    while deep.gap > 1024:
        is_deep = deep.computed >= LARGE_STEPS_UNTIL
        sizes.setdefault(is_deep, set()).add(sum(piece.rows for piece in run.step()))
    assert sizes == {False: {1024}, True: {512}}


@pytest.mark.parametrize("step_rows", [1024, 2048, 4096])
@pytest.mark.parametrize("length", [4096, 8192])
def test_checkpoints_cut_a_long_prompt_only_into_large_full_buckets(length, step_rows):
    run = simulated(batch_tokens=step_rows, checkpoints=16)
    run.add(list(range(length)), 1)
    assert all(rows in BUCKETS and rows >= 1024 for rows in rows_of_steps(run))

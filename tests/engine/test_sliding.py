"""The pages of sliding layers: how many are held, and where a later prompt resumes."""

from contextlib import closing
from dataclasses import replace

import pytest

from samebit.engine.cache.sliding import pages_per_window
from samebit.engine.core import Engine
from samebit.engine.files.locate import locate_model
from samebit.engine.options import EngineOptions
from samebit.engine.protocol import Job
from samebit.engine.startup.memory_plan import Footprint, fit
from samebit.engine.verify.probes import complete
from samebit.kernels.backend import DeviceMemory
from samebit.kernels.memory import ALIGNMENT
from samebit.kernels.ops import KvCache
from tests.engine.disk_folders import private_cache
from tests.engine.simulation import Simulation
from tests.files.safetensors_models import write_safetensors_model

WINDOW = 200
SYSTEM = list(range(1000, 1500))
GIB = 2**30


def sliding(**sizes):
    defaults = {"stateful": False, "window": WINDOW, "context": 20_000, "pages": 700, "batch_tokens": 256}
    return Simulation(**defaults | sizes).unchecked()


def test_a_long_sequence_holds_one_window():
    run = sliding(parallel=1, checkpoints=0)
    run.add(list(range(10_000)), 300)
    while run.busy:
        run.step()
        assert run.cache.states.allocator.held <= pages_per_window(WINDOW)
    assert run.cache.states.allocator.held == 0 and len(run.cache.pages.idle) > 10_000 // 64


def test_checkpoints_cost_no_step_and_no_copy():
    run, steps = sliding(), 0
    run.cache.states._copy = None
    run.add(list(range(1024)), 1, checkpoints=(100, 333, 900))
    while run.busy:
        steps += len(run.step())
    assert steps == 4 and {100, 333, 900} <= {point.position for point in run.cache.checkpoints.kept}


@pytest.mark.parametrize("length", [20, 5_000])
def test_follow_ups_hit_in_the_least_default_room(length):
    run = sliding(parallel=1, checkpoints=2)
    prompt = SYSTEM + list(range(2000, 2000 + length))
    first = run.finish([*prompt, 5, 6], 600, (len(SYSTEM), len(prompt)))
    # A template may drop the reply's thinking, and so part from it at its header.
    assert run.cached[run.finish([*prompt, 7, 7, 7], 1)] == len(prompt)
    assert run.cached[run.finish([*first.tokens, 7, 8], 1)] >= len(prompt)


def test_a_chat_that_grows_computes_only_its_tail():
    run, tokens = sliding(parallel=1, checkpoints=2), SYSTEM
    for turn in range(8):
        sequence = run.finish([*tokens, *range(2000, 2700)], 300)
        assert run.cached[sequence] == (len(tokens) - 1 if turn else 0)
        tokens = sequence.tokens


def test_chats_share_the_window_after_their_system_prompt():
    run = sliding(checkpoints=2)
    for chat in range(12):
        sequence = run.finish([*SYSTEM, *[chat] * 700], 100, (len(SYSTEM),))
        assert run.cached[sequence] == (len(SYSTEM) if chat else 0)


def test_where_every_layer_slides_the_windows_get_the_pool():
    """Its other pages hold nothing, but the host keeps a record of each."""
    window_page = 32 * 2 * KvCache.page_bytes("f16", 8, 128)
    footprint = Footprint(8 * GIB, GIB, ALIGNMENT, pages_per_window(4096) * window_page, window_page)
    wanted = replace(sliding().limits, context=2**15, parallel=32, window=4096)
    options = EngineOptions(model="", cache_memory=16 * GIB)
    limits = fit(wanted, options, footprint, DeviceMemory(96 * GIB, 96 * GIB, True))
    assert 15 * GIB < limits.slots * footprint.slot <= 16 * GIB
    assert limits.context == 2**15 and limits.parallel * 512 <= limits.pages <= limits.slots * 1024


def test_where_every_layer_slides_follow_ups_hit_in_memory_and_on_disk(tmp_path, device):
    model = str(locate_model(str(write_safetensors_model(tmp_path / "model", "mistral-window"))))
    options = EngineOptions(model=model, device=device, threads=1, context=256, parallel=1, cache_disk=GIB)
    job = Job(prompt=list(range(3, 153)), max_tokens=4, top_logprobs=2)
    with private_cache(tmp_path / "cache"):
        with closing(Engine.start(options)) as engine:
            cold, again = (complete(engine, [job])[0] for _ in range(2))
        with closing(Engine.start(options)) as engine:
            (restored,) = complete(engine, [job])
    assert again.cached == restored.from_disk == 149 and cold.tokens == again.tokens == restored.tokens


def test_gemma_4_31b_at_128k_holds_little_more_than_its_full_layers():
    full, window_page = (
        layers * 2 * KvCache.page_bytes("f16", heads, dim)
        for layers, heads, dim in [(10, 4, 512), (50, 16, 256)]
    )
    footprint = Footprint(18 * GIB, 2 * GIB, full, pages_per_window(1024) * window_page, window_page)
    wanted = replace(sliding().limits, context=2**17, parallel=1, window=1024, batch_tokens=1024)
    options = EngineOptions(model="", context=2**17, cache_tokens=2**17, parallel=1)
    limits = fit(wanted, options, footprint, DeviceMemory(96 * GIB, 96 * GIB, True))
    assert limits.pages * full == 10 * GIB and limits.window_pages * window_page < 3.5 * GIB
    assert limits.pages * window_page == 100 * GIB  # had they kept it all

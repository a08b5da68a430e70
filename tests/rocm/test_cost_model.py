"""The cost model, against figures that others measured and kernels whose cost can be worked out by hand."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from samebit.kernels.gpu.launch import Kernel, Launch
from samebit.kernels.memory import U8, Buffer, TensorType
from tests.rocm import probing
from tests.rocm.cost import figures
from tests.rocm.cost.cases import DECODE_CONTEXT, PUBLISHED, predict
from tests.rocm.cost.constants import CENTRAL, ENDS, FAST, HOST_SECONDS, ONE_AT_A_TIME, SLOW
from tests.rocm.cost.device import EVERY_ROUND, CountingDevice, KernelFault
from tests.rocm.cost.product import product_step
from tests.rocm.cost.steps import Steps
from tests.rocm.cost.surveyor import Surveyor, router_scores
from tests.rocm.cost.timing import SIMDS

MIB = 1 << 20
slow = pytest.mark.slow


def memory(nbytes):
    return Buffer.new("data", 1, nbytes, U8)


@pytest.fixture(scope="module", params=["rocm_env", "clang_env"])
def probe(request):
    """Surveys a kernel of probes/costs.hip, as each compiler builds it."""
    code = probing.compiled("costs.hip", request.getfixturevalue(request.param)["ROCM_PATH"])

    def survey(entry, grid, threads, *arguments, shared_bytes=0, warm=False, **settings):
        device, kernel = CountingDevice(**settings), Kernel("probe", entry)
        device.load(kernel, code)
        try:
            return device.survey(Launch(kernel, (*grid, 1, 1)[:3], threads, arguments, shared_bytes), warm)
        finally:
            device.clear()

    return survey


@slow
def test_a_plain_read_reaches_225_gb_a_second(rocm):
    nbytes = 1024 * MIB
    launch = Launch(
        Kernel("probes.hip", "read_memory"), (nbytes >> 16, 1, 1), 256, (memory(nbytes), memory(4))
    )
    survey = CountingDevice().survey(launch)
    assert survey.bound() == "memory" and survey.sampled_groups < survey.working_groups / 20
    assert [nbytes / survey.seconds(end) / 1e9 for end in ENDS] == pytest.approx([204, 225, 241], rel=0.005)


@slow
def test_a_loop_of_wmma_takes_34_clocks_for_each(probe):
    survey = probe("matrix_only", (20 * 16,), 128, 500)
    assert survey.matrix == 20 * 16 * 4 * 500 * 4
    assert survey.clocks[CENTRAL.latencies] * SIMDS / survey.matrix == pytest.approx(34, rel=0.01)


def tiled_product(probe, entry, rows, columns, tokens, **settings):
    weights, codes, out = memory(rows * columns * 5 // 4), memory(tokens * columns * 5 // 4), memory(40 * MIB)
    survey = probe(entry, (tokens // 128, rows // 128), 256, weights, codes, out, columns // 64, **settings)
    assert survey.matrix * 16**3 == rows * columns * tokens
    return survey


@slow
def test_a_loop_shaped_like_gufos_reaches_what_was_measured_of_it(probe):
    survey = tiled_product(probe, "prefetching_product", 10240, 4096, 1024)
    assert 32 * survey.issue_clocks / survey.matrix == pytest.approx(1453, rel=0.05)
    assert survey.residency * 8 / 4 == 8  # waves on a SIMD
    assert 29 <= 2 * 10240 * 4096 * 1024 / survey.seconds() / 1e12 <= 35  # it measures 31.7 TOPS


@slow
def test_the_replay_sees_a_prefetch_that_the_counters_miss(probe):
    """With no other workgroup to cover for it, one that waits loses a trip to memory in all 64 stages."""
    far, near = ends = ONE_AT_A_TIME["memory_latency"]
    ahead, waiting = (
        tiled_product(probe, f"{kind}_product", 128, 4096, 128, constants=ends)
        for kind in ("prefetching", "waiting")
    )
    assert ahead.issue_clocks == pytest.approx(waiting.issue_clocks, rel=0.03)
    for survey, trips in ((ahead, 1), (waiting, 64)):
        lost = survey.clocks[far.latencies] - survey.clocks[near.latencies]
        assert lost / (far.memory_latency - near.memory_latency) == pytest.approx(trips, abs=1)


@slow
@pytest.mark.parametrize(("stride", "clocks"), [(0, 1), (1, 1), (2, 2), (8, 8), (32, 32), (33, 1)])
def test_lds_takes_a_clock_for_each_word_of_its_worst_bank(probe, stride, clocks):
    assert probe("lds_read", (1,), 32, stride, 100, shared_bytes=8192).lds_clocks == 100 * clocks


@slow
@pytest.mark.parametrize(("lds", "residency"), [(1024, 64), (20_000, 6), (58_112, 2)])
def test_lds_and_waves_limit_residency_and_rounds_are_whole(probe, lds, residency):
    full, over = (probe("lds_read", (20 * residency + more,), 32, 1, 20, shared_bytes=lds) for more in (0, 1))
    assert (full.residency, full.rounds, over.rounds) == (residency, 1, 2)


@slow
def test_a_chain_of_loads_waits_for_memory_or_for_the_cache(probe):
    cold, warm = (
        probe("strided_read", (1,), 256, memory(MIB), 512, 4096, 200, warm=w) for w in (False, True)
    )
    for end in ENDS:
        for survey, latency in ((cold, end.memory_latency), (warm, end.cache_latency)):
            assert latency < survey.clocks[end.latencies] / 200 < latency + 25
    assert (cold.memory_bytes, warm.memory_bytes, warm.cache_bytes) == (200 * 4096, 0, 200 * 4096)
    assert cold.lines == 200 * 32 and cold.bound() == "stalls"


@slow
@pytest.mark.parametrize(("held", "from_cache", "from_memory"), [(1, 1, 1), (16, 128, 16), (64, 128, 128)])
def test_a_sweep_stays_in_the_cache_that_holds_it(probe, held, from_cache, from_memory):
    survey = probe("sweep", (128 * 16,), 256, memory(held * MIB), held * MIB, sampled_rounds=EVERY_ROUND)
    assert (survey.cache_bytes, survey.memory_bytes) == (from_cache * MIB, from_memory * MIB)
    assert survey.terms()["cache"] == pytest.approx(from_cache * MIB / 850e9)


@slow
@pytest.mark.parametrize(("stride", "share"), [(16384, 1 / 8), (16384 + 2048, 1 / 4), (16384 + 512, 1)])
def test_bandwidth_falls_by_the_bytes_in_flight_over_the_strides_gcd_with_4096(probe, stride, share):
    survey = probe("strided_read", (160,), 256, memory(1280 * stride), stride, 512, 32)
    assert survey.channel_share == share
    assert survey.terms()["memory"] == pytest.approx(1280 * 16384 / (225e9 * share))


@slow
def test_a_kernel_that_reads_out_of_bounds_is_stopped(probe):
    with pytest.raises(KernelFault, match="out of bounds"):
        probe("strided_read", (1,), 256, memory(4096), 512, 4096, 2)


def product_surveys(sizes, routing="even", **sampling):
    device = CountingDevice(**sampling)
    launches = Surveyor(device, only="product").survey(*product_step(TensorType.Q4_K, *sizes), routing)
    device.clear()
    return [each.survey for each in launches]


@slow
@pytest.mark.parametrize("sizes", [(69632, 2560, 1), (18432, 2560, 512)])
def test_a_sample_of_workgroups_stands_for_all(rocm, sizes):
    (sample,), (whole,) = (product_surveys(sizes, sampled_rounds=rounds) for rounds in (2, EVERY_ROUND))
    assert sample.sampled_groups < whole.sampled_groups == whole.working_groups
    assert sample.terms() == pytest.approx(whole.terms(), rel=0.05)
    assert whole.memory_bytes >= sizes[0] * sizes[1] * 144 / 256


@slow
@pytest.mark.parametrize("routing", ["even", "skewed"])
def test_unequal_groups_cost_what_their_tiles_add_up_to(rocm, routing):
    rows, columns, tokens, experts, used = 256, 256, 1024, 128, 8
    picks = np.argsort(-router_scores(tokens, experts, routing))[:, :used]
    tiles = np.ceil(np.bincount(picks.ravel()) / 16).sum()
    _, down = product_surveys((rows, columns, tokens, False, experts, used), routing)
    assert down.matrix == pytest.approx(tiles * rows / 16 * columns / 16, rel=0.02)


@slow
def test_a_products_bands_spread_over_all_channels(rocm):
    (survey,) = product_surveys((4096, 4096, 1))
    assert survey.channel_share > 0.95


@slow
def test_skewed_routing_reads_fewer_experts(rocm):
    sizes, expert_bytes = (512, 2048, 32, False, 256, 8), 2 * 512 * 2048 * 144 / 256
    even, skewed = (product_surveys(sizes, routing)[0].memory_bytes for routing in ("even", "skewed"))
    assert even / expert_bytes == pytest.approx(256 * (1 - (1 - 8 / 256) ** 32), rel=0.08)
    assert skewed < 0.75 * even


@slow
def test_running_only_what_reaches_addresses_changes_no_figure(rocm):
    def surveys(sliced):
        steps = Steps(Surveyor(CountingDevice(sliced=sliced)), "4b", "none", "even")
        return [each.survey for each in steps.decode(1, DECODE_CONTEXT) + steps.decode(8, DECODE_CONTEXT)]

    assert surveys(True) == surveys(False)


@slow
def test_a_step_is_its_launches_and_the_host_and_each_constant_moves_it_one_way(rocm):
    varied = [end for ends in ONE_AT_A_TIME.values() for end in ends]
    step = predict(Surveyor(CountingDevice([*ENDS, *varied])), "4b", "decode")
    assert step.seconds() == pytest.approx(
        sum(each.survey.seconds() for each in step.launches) + HOST_SECONDS[0]
    )
    pages = 8 * DECODE_CONTEXT * 4 * 256 * 2 * 2  # layers, positions, heads, and their f16 keys and values
    needed = pages + sum(each.launch.nbytes for each in step.launches)
    assert sum(each.survey.memory_bytes for each in step.launches) == pytest.approx(needed, rel=0.02)
    for slower, faster in ONE_AT_A_TIME.values():
        assert step.rate(SLOW) < step.rate(slower) <= step.rate() <= step.rate(faster) < step.rate(FAST)
    dearer = replace(CENTRAL, launch_seconds=CENTRAL.launch_seconds + 1e-6)
    assert step.seconds(dearer) - step.seconds() == pytest.approx(1e-6 * len(step.launches))


@slow
def test_a_model_with_sliding_layers_and_experts_is_predicted_too(rocm):
    step = predict(Surveyor(CountingDevice()), "tiny-gpt-oss", "decode")
    attention = [each.survey for each in step.launches if each.launch.kernel.entry == "attend"]
    assert attention[0].memory_bytes < attention[1].memory_bytes / 4  # a window of 48, and then all 2,048


GUARDED = [("hiprtc", shape, ()) for shape in PUBLISHED] + [("clang", "27b", ("-c", "decode", "prefill-4k"))]


@slow
@pytest.mark.parametrize(("compiler", "shape", "cases"), GUARDED)
def test_no_prediction_has_lost_3_percent(request, compiler, shape, cases):
    request.getfixturevalue("clang_env" if compiler == "clang" else "rocm_env")
    now = figures.predicted(compiler, "-m", shape, *cases)
    assert now
    losses = figures.losses(figures.recorded()[compiler], now)
    assert not losses, f"{losses}; if that is meant, run `python -m tests.rocm.predict --record`"


def test_the_guard_lets_2_percent_pass_but_not_4_at_any_end():
    before = {"case": {"slow": 100, "central": 100, "fast": 100}}
    assert not figures.losses(before, {"case": {"slow": 98, "central": 98, "fast": 150}})
    assert len(figures.losses(before, {"case": {"slow": 96, "central": 100, "fast": 100}})) == 1


def test_the_docs_show_the_recorded_figures_of_every_published_case():
    recorded = figures.recorded()
    assert figures.table(recorded) in figures.PAGE.read_text()
    wanted = {(shape, case) for shape, cases in PUBLISHED.items() for case in cases}
    assert {tuple(name.split()[:2]) for name in recorded["hiprtc"]} == wanted


def command(*arguments):
    words = [sys.executable, "-m", "tests.rocm.predict", *arguments]
    return subprocess.run(words, cwd=figures.ROOT, capture_output=True, text=True)


@slow
def test_the_command_shows_a_product_in_each_shape_and_one_kernel_of_a_case(rocm_env):
    product = command("--product", "q4_k", "2560", "2560", "1").stdout
    assert product.count("us, predicted") == product.count(" product Q4_K f16 slabs=80 blocks=10 ") > 1
    kernel = command("-m", "4b", "-c", "decode", "--only", "delta_token").stdout
    assert " delta_token (32, 1, 1)" in kernel and "product" not in kernel


def test_the_command_says_what_is_wrong_with_a_product():
    done = command("--product", "Q4_K", "64", "100", "1")
    assert done.returncode == 2 and "a multiple of 256" in done.stderr

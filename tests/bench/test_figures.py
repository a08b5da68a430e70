"""The benchmark's arithmetic, on recorded times."""

import json
from pathlib import Path

import pytest

from samebit.engine.files.identity import identity_of
from samebit.engine.files.model_file import ModelFile
from samebit.kernels.backend import KernelCall
from samebit.server.bench.cases import PRESETS, SMOLLM, Case
from samebit.server.bench.client import TimedReply, parse_stream
from samebit.server.bench.launches import AGAIN, OURS, PEER, PRECISE, Sides, find_peer
from samebit.server.bench.measure import agent_figures, speeds
from samebit.server.bench.models import BenchModel, prepared
from samebit.server.bench.profile import by_kernel
from samebit.server.bench.report import report
from samebit.server.bench.results import BenchResults, ModelResults, Run, summarise
from tests.files.refusals import refused

GPU, CPU = PRESETS["gpu"], PRESETS["cpu"]


def event(**fields):
    return b"data: " + json.dumps(fields).encode() + b"\n\n"


def test_a_token_arrives_with_the_block_that_completes_it():
    first, second = event(choices=[{"text": "a"}]), event(choices=[{"delta": {"content": "b"}}])
    end = event(choices=[], usage={"prompt_tokens": 9, "completion_tokens": 2}, timings={"draft_n": 3})
    blocks = [(1, b": waiting\n\n" + event(choices=[{"text": ""}]) + first[:9]), (2, first[9:]), (4, second)]
    assert parse_stream(0, [*blocks, (7, end + b"data: [DONE]\n\n")]) == TimedReply(
        0, 2, 4, 2, 9, 0, 3, 0, "ab", (2, 4)
    )
    with refused("ended before"):
        parse_stream(0, blocks)
    with refused("engine died"):
        parse_stream(0, [*blocks, (5, event(error={"message": "engine died"}))])


def test_speeds_follow_their_definitions():
    replies = [TimedReply(0, 1, 5, 21, 100, 0, 30, 12, ""), TimedReply(0.5, 2, 7, 21, 100, 0, 10, 0, "")]
    expected = {
        "prefill": 200 / 2,
        "total": 42 / 7,
        "decode": (5 + 4) / 2,
        "steps": (2 + 4) / 2,
        "accepted": 0.3,
    }
    assert speeds(replies) == pytest.approx(expected)


def test_agents_figures_follow_their_definitions():
    def reply(sent, arrivals, prompt, cached):
        return TimedReply(sent, arrivals[0], arrivals[-1], 3, prompt, cached, 0, 0, "", arrivals)

    openings = [reply(0, (1, 2, 3), 100, 0), reply(0, (2, 4), 100, 80)]  # two tokens came in one piece
    later = [reply(10, (13, 14, 18), 200, 100)]
    figures = agent_figures(openings, later)
    expected = {
        "agents_ms": 4000 + 8000,
        "opening_ms": 4000,
        "prompt_tokens": 400,
        "output_tokens": 9,
        "cached": 180 / 400,
        "first_token_p50_ms": 2000,
        "first_token_p90_ms": 2800,
        "inter_token_p50_ms": 1000,  # of 0, 1, 1, 1, 2 and 4 seconds
        "inter_token_p99_ms": 3900,
        "inter_token_mean_ms": 1500,
    }
    assert {name: figures[name] for name in expected} == pytest.approx(expected)

    def printed(peer_tokens):
        samples = {OURS: figures, PEER: figures | {"agents_ms": 30_000, "prompt_tokens": peer_tokens}}
        runs = [Run(side, "none", (), {"agents-8": [sample]}) for side, sample in samples.items()]
        return lines_of(ModelResults("4b", True, 1, [summarise(GPU.named("agents-8"), runs, 1)], runs))

    assert "agents-8 8x1280x48+3x256 ms 12,000 30,000 2.50x" in printed(400)
    waits = "2,000 / 2,800 / 2,980 1,000 / 3,000 / 3,900 1,500"
    assert f"agents-8 samebit none 12.0 4.00 8.00 {waits} 400 45%" in printed(400)
    assert ["the work was not the same" in "".join(printed(count)) for count in (401, 440)] == [False, True]


def lines_of(model):
    text = report(
        BenchResults(version="1", command="", device="a GPU", read_bytes_per_second=240e9, models=[model])
    )
    return [" ".join(line.replace("|", "").split()) for line in text.splitlines()]


def run(side, draft, *values, figure="decode"):
    return Run(
        side, draft, (), {"mtp": [{figure: value, "steps": value / 2} for value in values]}, start_ms=1500
    )


def test_a_row_takes_medians_and_the_better_of_the_peer():
    ours = [run(OURS, "mtp", 100, 120, 900), run(OURS, "mtp", 10), run(OURS, "mtp", 130)]
    others = [run(PEER, "none", 60), run(PEER, "mtp", 50), run(AGAIN, "mtp", 125), run(PRECISE, "mtp", 114)]
    row = summarise(GPU.named("mtp"), [*ours, *others, Run(OURS, "mtp", (), errors=["it broke"])], 1e9)
    assert row.ratios == pytest.approx({PEER: 2, AGAIN: 0.96, PRECISE: 120 / 114})
    assert row.bytes_per_second == {OURS: 60e9, PEER: 30e9}

    ours[0].peak_device_bytes, ours[0].memory_plan = 4_080_000_000, {"weights": 3e9, "kv": 1e9}
    lines = lines_of(ModelResults("4b", True, 2_700_000_000, [row], ours + others))
    assert "## 4b (2.70 GB, generated weights)" in lines
    assert "mtp 1x128x256 tok/s 120 60.0 25% 60.0 30.0 2.00x 0.96x 0.95x" in lines
    assert "samebit mtp 3 1.50 4.08 4.00 1.02" in lines


def test_a_shorter_time_is_the_faster():
    runs = [run(OURS, "auto", 500, figure="start_ms"), run(PEER, "none", 2000, figure="start_ms")]
    assert summarise(Case("mtp", "start_ms", 1, 1, 1), runs, 1).ratios == {PEER: 4}


def test_cases_are_chosen_by_name_or_size():
    assert [case.name for case in CPU.select(SMOLLM, ["table", "decode", "start"])] == [
        "decode",
        "prefill",
        "start",
    ]
    assert len(GPU.select("mine.gguf", ["table"])) == 9
    assert GPU.named("4x9x30:ngram") == Case("4x9x30:ngram", "total", 4, 9, 30, "ngram")
    assert [GPU.named(name).figure for name in ("1x16x16", "1x512x4", "4x512x4")] == [
        "decode",
        "prefill",
        "prefill",
    ]
    assert [case.clients for case in CPU.select("4b", ["agents"])] == [1, 8, 32]
    own = "2x900x30+4x200:auto"
    assert GPU.named(own) == Case(own, "agents_ms", 2, 900, 30, "auto", follow_ups=4, growth=200)
    for name in ("decoed", "0x1x1", "1x1", "1x1x1:fast", "1x1x1+2", "1x1x1+0x5"):
        with refused("unknown case .*clients-32"):
            GPU.named(name)


@pytest.mark.parametrize(
    ("name", "launches", "asked", "repeats"),
    [
        ("decode", 1, None, 3),
        ("prefill", 1, None, 3),
        ("prefill-long", 1, None, 1),
        ("agents-1", 1, None, 1),
        ("mtp", 1, None, 8),
        ("mtp", 3, None, 3),
        ("mtp", 1, 2, 2),
        ("mtp-long", 3, None, 3),
        ("mtp-long", 1, 5, 1),
        ("clients-long", 1, None, 1),
    ],
)
def test_a_case_that_drafts_sees_eight_prompts_unless_told_otherwise(name, launches, asked, repeats):
    assert GPU.named(name).repeats(launches, asked) == repeats


def test_sides_take_turns_in_few_launches():
    sides = Sides("cuda", peer=Path("llama-server"), noise=True)
    cases = [case for case in GPU.select("4b", ["all"]) if not (case.is_agents or case.image)]
    first, second = (sides.launches(Path("m.gguf"), cases, True, turn) for turn in (0, 1))
    assert [launch.side for launch in first if launch.draft == "none"] == [OURS, *[PEER] * 4, AGAIN]
    assert [launch.side for launch in second if launch.draft == "none"] == [*[PEER] * 4, AGAIN, OURS]
    ours = [launch for launch in first if launch.side == OURS]
    assert [launch.draft for launch in ours] == ["none", "mtp", "auto"]
    assert sorted(case.name for launch in ours for case in launch.cases) == sorted(
        case.name for case in cases
    )
    many = [launch for launch in first if launch.side == PEER and GPU.named("clients-32") in launch.cases]
    assert ["draft-mtp" in launch.command for launch in many] == [False, True]
    assert all("-np 32 -c 14336 -fa on" in " ".join(launch.command) for launch in many)


def test_the_peer_keeps_a_cache_only_for_the_cases_that_use_it():
    launches = Sides("cuda", peer=Path("llama-server")).launches(Path("m.gguf"), list(GPU.cases), True, 0)
    uncached = "--cache-ram 0 --ctx-checkpoints 0"
    cached = [one for one in launches if one.side == PEER and uncached not in " ".join(one.command)]
    assert {case for one in cached for case in one.cases} == set(GPU.select("4b", ["follow-up", "agents"]))


@pytest.mark.parametrize(
    ("peer_mtp", "has_mtp", "drafts"),
    [(None, True, ["none", "mtp"]), (True, True, ["mtp"]), (False, True, ["none"]), (True, False, ["none"])],
)
def test_agents_have_a_slot_each_and_the_peers_mtp_comes_last(peer_mtp, has_mtp, drafts):
    sides = Sides("cuda", peer=Path("llama-server"), peer_mtp=peer_mtp)
    ours, *theirs = sides.launches(Path("m.gguf"), GPU.select("4b", ["agents"]), has_mtp, 0)
    assert (ours.side, len(ours.cases)) == (OURS, 3)
    assert [launch.draft for launch in theirs] == [draft for draft in drafts for _ in ("one", "many")]
    for launch in theirs:
        slots, context = (int(launch.command[launch.command.index(flag) + 1]) for flag in ("-np", "-c"))
        for case in launch.cases:
            assert slots >= case.clients
            assert context // slots > case.prompt + case.follow_ups * case.growth + case.output


def test_the_peer_is_found_in_its_build_folder(tmp_path):
    with refused("no llama-server"):
        find_peer(tmp_path)
    program = tmp_path / "build/bin/llama-server"
    program.parent.mkdir(parents=True)
    program.touch(0o755)
    assert {find_peer(place) for place in (program, *program.parents[:3])} == {program}


def test_a_step_reads_the_trunk_the_chosen_experts_and_the_caches(generated):
    model = BenchModel("tiny-moe", ModelFile(generated("tiny-moe")), generated=True)
    trunk = [t for t in model.file.tensors.values() if not t.name.startswith(("blk.4.", "token_embd"))]
    experts = sum(tensor.nbytes for tensor in trunk if "_exps" in tensor.name)
    dense = sum(tensor.nbytes for tensor in trunk) - experts
    state, kv = 3 * 4 * 128 * 128 * 4, 2 * 2 * 256 * 2
    assert model.step_bytes(1, 100) == dense + experts / 4 + state + 100 * kv
    assert model.step_bytes(200, 0) == pytest.approx(dense + experts + 200 * state)


def test_a_step_reads_a_latent_once(generated):
    model = BenchModel("tiny-glm-flash", ModelFile(generated("tiny-glm-flash")), generated=True)
    assert model.step_bytes(1, 100) - model.step_bytes(1, 0) == 3 * 100 * 576 * 2


def test_a_generated_model_is_deleted_unless_it_has_a_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("SAMEBIT_CACHE", str(tmp_path / "cache"))
    with prepared("tiny", None) as passing, prepared("tiny", tmp_path / "kept") as kept:
        assert identity_of(passing.file) == identity_of(kept.file)
    assert list(tmp_path.rglob("*.gguf")) == [kept.file.path]


def test_a_profile_sums_the_launches_of_each_kernel():
    small, large = KernelCall("norm", "1x32", 10), KernelCall("matmul", "8x64", 100, 200)
    timings = [(small, 1), (large, 2), (large, 3)]
    totals = [(k.kernel, k.launches, k.seconds, k.bytes, k.operations) for k in by_kernel(timings)]
    assert totals == [("matmul", 2, 5, 200, 400), ("norm", 1, 1, 10, 0)]

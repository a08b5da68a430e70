"""`samebit bench` against real servers."""

import json
import random
import shutil
import signal
import sys

import psutil
import pytest

from samebit.server.bench.cases import Case
from samebit.server.bench.client import Client
from samebit.server.bench.launches import Sides
from samebit.server.bench.measure import Trial
from samebit.server.bench.process import gpu_of
from samebit.server.cli.main import main
from tests.deploy.programs import llama_cpp_server
from tests.files.refusals import refused
from tests.serving.servers import serving


@pytest.fixture
def bench(tmp_path, device, capsys):
    """Gives the exit status, what was printed, and the one model's stored results."""

    def run(*flags):
        before = set(psutil.Process().children(recursive=True))
        files = ["--models-dir", tmp_path, "--json", tmp_path / "results.json"]
        status = main(["bench", "-m", "TINY", "--device", device, "-t", "1", *map(str, [*files, *flags])])
        assert set(psutil.Process().children(recursive=True)) <= before
        results = json.loads((tmp_path / "results.json").read_text())
        assert results["read_bytes_per_second"] > 0
        return status, capsys.readouterr().out, results["models"][0]

    return run


def write_peer(folder, body, devices="ROCm0: AMD Radeon Graphics (98304 MiB, 98000 MiB free)"):
    """In llama-server's place: a script that is given its flags."""
    listing = f"if '--list-devices' in sys.argv: sys.exit(print('Available devices:\\n  {devices}'))"
    (folder / "llama-server").write_text(f"#!{sys.executable}\nimport os, sys\n{listing}\n{body}\n")
    (folder / "llama-server").chmod(0o755)
    return folder


def test_a_gpu_is_compared_only_with_a_peer_that_runs_on_one(tmp_path):
    peer = write_peer(tmp_path, "") / "llama-server"
    sides = Sides("rocm", peer=peer, peer_gpu=gpu_of(peer))
    _, theirs = sides.launches(tmp_path, [Case("decode", "decode", 1, 8, 8)], has_mtp=False, turn=0)
    assert "--device ROCm0 -ngl 999" in " ".join(theirs.command)
    with refused("names no GPU"):
        gpu_of(write_peer(tmp_path, "", devices="(none)") / "llama-server")


def test_both_sides_are_timed_and_compared(bench, tmp_path, device):
    serve = (
        f"[sys.executable, '-m', 'samebit', 'serve', '--device={device}', '--draft=none', '-c=512', '-t=1']"
    )
    peer = write_peer(tmp_path, f"os.execv(sys.executable, {serve} + sys.argv[1:3] + sys.argv[-4:])")
    flags = ["--cases", "1x8x160, 1x40x2", "--launches", 1, "--repeats", 2, "--no-noise", "--llama-cpp", peer]
    status, text, model = bench(*flags)
    assert status == 0
    ours, theirs = model["runs"]
    assert (ours["side"], theirs["side"]) == ("samebit", "llama.cpp")
    assert [len(samples) for samples in ours["samples"].values()] == [2, 2]
    assert ours["peak_host_bytes"] > model["file_bytes"] < sum(ours["memory_plan"].values())
    for row, figure in zip(model["rows"], ("decode", "prefill"), strict=True):
        ratio = row["sides"]["samebit"][figure] / row["sides"]["llama.cpp"][figure]
        assert f"{ratio:.2f}x" in text


def test_agents_share_a_prompt_and_keep_their_histories(bench):
    status, text, model = bench("--cases", "3x400x24+2x120,1x300x2+1x5", "--launches", 1)
    (figures,) = model["runs"][0]["samples"]["3x400x24+2x120"]
    assert figures["prompt_tokens"] == pytest.approx(3 * (400 + 520 + 640), rel=0.01)
    assert figures["output_tokens"] == 3 * 3 * 24
    histories = 3 * (400 + 520) / figures["prompt_tokens"]
    assert histories < figures["cached"] < histories + 2 * 400 / figures["prompt_tokens"]
    assert f"{figures['cached']:.0%}" in text
    assert status == 1
    assert "1x300x2+1x5: the sizes leave no room for text" in text


def test_llama_cpp_does_the_same_work_for_agents_with_its_cache_on(bench, device):
    if device != "cpu":
        pytest.skip("the tests' llama.cpp has no GPU")
    peer = ["--llama-cpp", llama_cpp_server(), "--no-llama-mtp", "--no-noise"]
    status, _, model = bench("--cases", "2x200x4+1x100:auto", "--launches", 1, *peer)
    assert status == 0
    ours, theirs = model["rows"][0]["sides"].values()
    assert [ours[name] for name in ("prompt_tokens", "output_tokens")] == [theirs["prompt_tokens"], 16]
    assert theirs["output_tokens"] == 16
    assert theirs["cached"] == pytest.approx(200 / (200 + 300), abs=0.02)


def test_an_interrupted_run_keeps_the_cases_that_had_ended(bench, monkeypatch):
    run = Trial.run

    def interrupt_the_second(trial):
        if trial.case.prompt == 50:
            signal.raise_signal(signal.SIGTERM)
        return run(trial)

    monkeypatch.setattr(Trial, "run", interrupt_the_second)
    status, text, model = bench("--cases", "1x40x2,1x50x2", "--repeats", 1)
    assert status == 130
    assert [list(row["sides"]) for row in model["rows"]] == [["samebit"], []]
    assert "| 1x40x2 " in text


def test_a_server_that_fails_is_reported_and_the_rest_goes_on(bench, tmp_path):
    peer = write_peer(tmp_path, "sys.exit('no such flag')")
    flags = ["--cases", "start,1x999999x1", "--launches", 1, "--no-noise", "--llama-cpp", peer]
    status, text, model = bench(*flags)
    assert status == 1
    assert "Failed: tiny, llama.cpp: the server exited with status 1: no such flag" in text
    assert "Skipped 1x999999x1: the model's context" in text
    assert model["rows"][0]["sides"]["samebit"]["start_ms"] > 0


def test_a_profile_sets_time_beside_bytes(bench):
    status, text, model = bench("--profile", "--cases", "2x16x20:mtp,1x48x2")
    assert status == 0
    assert [(profile["clients"], profile["tokens_each"]) for profile in model["profiles"]] == [
        (2, 4),
        (1, 48),
    ]
    for profile in model["profiles"]:
        assert sum(kernel["bytes"] for kernel in profile["kernels"]) > model["file_bytes"] / 2
        assert sum(kernel["seconds"] for kernel in profile["kernels"]) > 0
        assert all(kernel["kernel"] in text for kernel in profile["kernels"])


def test_every_kind_of_case_runs(generated, device):
    with serving(generated("tiny", draftable=True), "--mtp", "-c", 2048, "-t", 1, device=device) as server:

        def measure(*case):
            return Trial(Client(server.port), Case("case", *case), 1024, random.Random(0)).run()

        assert measure("total", 3, 8, 12, "mtp", 0.7).keys() >= {"total", "accepted"}
        assert measure("schema", 1, 16, 100).keys() >= {"schema", "free"}
        assert 100 < measure("follow_up_ms", 1, 600, 4)["new_tokens"] < 300
        with refused("HTTP 400"):
            measure("prefill", 1, 3000, 2)


def test_an_image_is_timed_in_a_launch_of_its_own(bench, generated, tmp_path):
    shutil.copy(generated("tiny", True), tmp_path / "tiny-draftable.gguf")  # kept, but with no image tokens
    status, text, model = bench("--cases", "image-256,1x40x2", "--launches", 1, "--repeats", 2)
    assert status == 0 and "256x256 px" in text
    assert ["--mmproj" in run["command"] for run in model["runs"]] == [False, True]
    assert [64 + 16 < each["prompt_tokens"] < 128 for each in model["runs"][1]["samples"]["image-256"]] == [
        True
    ] * 2


@pytest.mark.slow
def test_the_real_llama_server_loads_a_generated_tower_and_counts_an_image_alike(bench):
    flags = "--cases", "image-256", "--launches", 1, "--repeats", 1, "--no-noise"
    status, _, model = bench(*flags, "--llama-cpp", llama_cpp_server())
    ours, theirs = (side["prompt_tokens"] for side in model["rows"][0]["sides"].values())
    assert status == 0 and ours == theirs

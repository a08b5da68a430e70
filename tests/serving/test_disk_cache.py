"""`--cache-disk` as a user meets it: through real servers that are stopped, killed and switched."""

import subprocess

import pytest

from samebit.server.cli import llama_server
from samebit.server.cli.engine_flags import engine_options
from tests.engine.disk_folders import private_cache, stored_files
from tests.many.routers import serving_many
from tests.serving.servers import SAMEBIT, serving, wait_until

FLAGS = ("--cache-disk", "1G", "-c", 1024, "--parallel", 2, "--precise")
SYSTEM = {"role": "system", "content": "You name rivers, and say where they rise. " * 4}
CHAT = [SYSTEM, {"role": "user", "content": "Name three, and then three more. " * 3}]


@pytest.fixture
def folder(tmp_path):
    with private_cache(tmp_path / "cache") as prefixes:
        yield prefixes


def chat(server, **extra):
    body = {"messages": CHAT, "max_tokens": 6, "seed": 1, "logprobs": True, "top_logprobs": 2}
    return server.post("/v1/chat/completions", **body, **extra)


def from_disk(reply):
    return reply["usage"]["prompt_tokens_details"].get("disk_tokens", 0)


def test_a_kill_in_mid_write_and_then_a_restart(generated, device, folder, tmp_path):
    model = generated("tiny")
    with serving(model, *FLAGS, device=device, engine="tests.serving.stuck_writer") as server:
        cold = chat(server)
        server.logged("the writer is stuck")
        (torn,) = folder.glob("partial/*")
        server.engine.kill()
        server.logged("the engine is running again")
        resumed = chat(server)  # and is stopped with its disk stuck once more
    assert server.process.returncode == 0 and not torn.exists()
    assert resumed["choices"] == cold["choices"]
    assert 0 == from_disk(cold) < from_disk(resumed) < cold["usage"]["prompt_tokens"] - 20

    with serving(model, *FLAGS, device=device) as server:
        restarted = chat(server)
        restored = from_disk(restarted)
        assert restarted["choices"] == cold["choices"]
        assert restored == from_disk(resumed) == restarted["usage"]["prompt_tokens_details"]["cached_tokens"]
        assert restarted["timings"]["disk_n"] == server.metric("samebit_disk_cache_tokens_total") == restored
        server.logged(f"{restored} cached, {restored} of them from disk;")
        record = server.http.get(f"/v1/plans/{restarted['id']}").json()
        assert record["spans"][0]["from_disk"] == restored and record["version"] == 1
        assert server.metric("samebit_disk_cache_read_bytes_total") > 2**20
        wait_until(
            lambda: server.metric("samebit_disk_cache_written_bytes_total") > 2**20, "a state's writing"
        )
        assert server.metric("samebit_disk_cache_bytes") > 2**21
        assert server.metric("samebit_disk_cache_faults_total") == 0
        assert from_disk(chat(server)) == 0

        wait_until(lambda: len(stored_files(folder, "states")) >= 3, "the last state")
        kernels = len(list((folder.parent / "kernels").iterdir()))
        said = subprocess.check_output([SAMEBIT, "clear-cache"], text=True)
        assert said.startswith("deleted") and not stored_files(folder)
        assert len(list((folder.parent / "kernels").iterdir())) >= kernels > 0
        assert chat(server)["choices"] == cold["choices"]


def test_switching_models_in_every_dialect(generated, device, folder, tmp_path):
    (tmp_path / "models").mkdir()
    for name, draftable in (("a", False), ("b", True)):
        (tmp_path / "models" / f"{name}.gguf").symlink_to(generated("tiny", draftable))
    texts = ["Rivers. " * 12, "Hills. " * 12]

    def ask_all(server):
        turn = [{"role": "user", "content": texts[0]}]
        message = server.post("/v1/messages", model="a", messages=turn, max_tokens=3, temperature=0)
        response = server.post(
            "/v1/responses", model="a", input=texts[1], max_output_tokens=16, temperature=0
        )
        return chat(server, model="a"), message, response

    with serving_many(
        "--models-dir", tmp_path / "models", "--models-max", 1, *FLAGS, device=device
    ) as server:
        cold = ask_all(server)
        assert from_disk(chat(server, model="b")) == 0 and server.running() == {"b"}
        again, message, response = ask_all(server)
        assert again["choices"] == cold[0]["choices"] and message["content"] == cold[1]["content"]
        assert from_disk(again) > again["usage"]["prompt_tokens"] - 16
        assert "disk_tokens" not in cold[1]["usage"] | cold[2]["usage"]["input_tokens_details"]
        counts = [message["usage"]["disk_tokens"], response["usage"]["input_tokens_details"]["disk_tokens"]]
        assert min(counts) > 64
        assert server.metric("samebit_disk_cache_tokens_total", model="a") == from_disk(again) + sum(counts)


def test_a_sleep_keeps_the_cache_unless_it_is_erased_meanwhile(generated, device, folder):
    with serving(generated("tiny"), *FLAGS, "--sleep-idle-seconds", 0.3, device=device) as server:
        replies = []
        for erase in (False, False, True):
            wait_until(lambda: server.http.get("/props").json()["is_sleeping"] or not replies, "the sleep")
            if erase:
                server.post("/slots/0?action=erase")
            replies.append(chat(server))
    assert [from_disk(reply) > 0 for reply in replies] == [False, True, False]
    assert replies[0]["choices"] == replies[1]["choices"] == replies[2]["choices"]


def test_the_flag_passes_through_llama_servers_command_line(generated, caplog):
    args = llama_server.parse(["-m", str(generated("tiny")), "--cache-disk", "20GiB", "-ngl", "99"])[0]
    assert engine_options(args).cache_disk == 20 * 2**30 and not caplog.records

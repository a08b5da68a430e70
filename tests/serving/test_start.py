"""The real server with a real model, and the ways in which it fails to start."""

import json
import logging
import os
import signal
import socket
import subprocess
import sys

import pytest

from samebit.server.cli.main import COMMANDS, main
from samebit.server.cli.serve import warn_if_exposed
from samebit.server.settings import Access
from tests.serving.servers import PATIENCE, PROGRAMS, serve_command, serving

QUESTION = [{"role": "user", "content": "What is the capital of France?"}]


@pytest.fixture(scope="module")
def server(smollm, device):
    with serving(smollm, "-c", 2048, "--parallel", 4, device=device) as server:
        yield server


@pytest.mark.parametrize("stream", [False, True])
def test_curl_gets_paris(server, stream):
    body = json.dumps({"messages": QUESTION, "temperature": 0, "max_tokens": 16, "stream": stream})
    command = ["curl", "-sSf", "--noproxy", "*", f"{server.url}/v1/chat/completions", "-d", body]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    if stream:
        chunks = [json.loads(line[6:]) for line in printed.splitlines() if line.startswith("data: {")]
        text = "".join(chunk["choices"][0]["delta"].get("content") or "" for chunk in chunks)
    else:
        text = json.loads(printed)["choices"][0]["message"]["content"]
    assert "Paris" in text


def test_the_openai_sdk_gets_paris(server):
    request = {"model": "any", "messages": QUESTION, "temperature": 0, "max_tokens": 16}
    with server.openai() as client:
        whole = client.chat.completions.create(**request).choices[0].message.content
        chunks = list(client.chat.completions.create(**request, stream=True))
    assert "Paris" in whole
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == whole


def refusal(model, *flags, device="cpu", **env):
    """The one line that a server prints as it fails to start, after any news of its progress."""
    command = [str(word) for word in serve_command(model, "--port", 0, *flags, device=device)]
    result = subprocess.run(command, capture_output=True, text=True, env=os.environ | env, timeout=PATIENCE)
    assert result.returncode == 1
    (line,) = [line for line in (result.stdout + result.stderr).splitlines() if " INFO " not in line]
    return line


def test_a_missing_model(tmp_path):
    assert "absent.gguf" in refusal(tmp_path / "absent.gguf")


def test_a_truncated_model(generated, tmp_path):
    whole = generated("tiny").read_bytes()
    (tmp_path / "cut.gguf").write_bytes(whole[: len(whole) // 2])
    assert "cut.gguf" in refusal(tmp_path / "cut.gguf")


def test_a_missing_device(generated, device):
    absent = "cuda" if device == "rocm" else "rocm"
    hidden = {"HIP_VISIBLE_DEVICES": "-1", "CUDA_VISIBLE_DEVICES": "-1"}
    line = refusal(generated("tiny"), device=absent, **hidden).lower()
    assert absent in line or "hip" in line


def test_a_missing_compiler(generated, tmp_path):
    assert "compiler" in refusal(generated("tiny"), PATH=str(PROGRAMS), CC="", SAMEBIT_CACHE=str(tmp_path))


def test_a_port_in_use(generated):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"port {port}: Address already in use" in refusal(generated("tiny"), "--port", port)


def test_a_bad_template(generated, tmp_path):
    assert "No such file" in refusal(generated("tiny"), "--chat-template-file", tmp_path / "absent")
    for source in ("{% if %}", "\r\n"):
        (tmp_path / "bad.jinja").write_text(source)
        assert "template" in refusal(generated("tiny"), "--chat-template-file", tmp_path / "bad.jinja")


@pytest.mark.parametrize(
    ("access", "warned"),
    [(Access(), False), (Access(loopback=False), True), (Access(loopback=False, api_keys=("k",)), False)],
)
def test_listening_elsewhere_with_no_key_is_a_warning(access, warned, caplog):
    with caplog.at_level(logging.WARNING):
        warn_if_exposed("0.0.0.0", access)
    assert ("no --api-key" in caplog.text) == warned


def test_an_interrupt_while_the_command_is_imported_is_quiet(monkeypatch):
    monkeypatch.setattr(
        "samebit.server.cli.main.build_parser", lambda _: signal.default_int_handler(signal.SIGINT, None)
    )
    assert main(["serve"]) == 130


@pytest.mark.parametrize("command", [[], *([name] for name in COMMANDS)], ids=str)
def test_help(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([*command, "--help"])
    assert capsys.readouterr().out.startswith(" ".join(["usage: samebit", *command]))


def test_the_first_engine_is_a_fork_with_a_name_of_its_own_and_none_of_the_front_ends_sockets(server):
    engine = server.engine
    assert engine.cmdline()[0] == "samebit.engine.process"
    assert engine.net_connections("tcp") == [] and len(engine.net_connections("unix")) == 1


def test_a_process_with_other_threads_does_not_fork():
    script = (
        "from threading import Event, Thread\nfrom samebit.server.serving.forked_engine import can_fork\n"
    )
    script += "print(can_fork())\nThread(target=Event().wait, daemon=True).start()\nprint(can_fork())"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["True", "False"]

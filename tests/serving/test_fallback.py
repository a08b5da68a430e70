"""What samebit-llama-server hands to a real llama-server, and what it keeps."""

import json
import os
import shlex
import subprocess
import sys
from contextlib import suppress

import gguf
import httpx
import numpy as np
import psutil
import pytest

from samebit.engine.files.writer import PendingTensor, write_gguf
from tests.deploy.programs import llama_cpp_server
from tests.files.rewriting import contents, floats, save
from tests.serving.servers import LLAMA_SERVER, Server, wait_until

QUESTION = {"prompt": "The capital of France is", "max_tokens": 4, "temperature": 0}
PROMISE = "the same-bits promise does not apply"


def as_another_architecture(model, path):
    """XVERSE is Llama with an output matrix of its own, under a name that only llama.cpp knows."""
    metadata, tensors = contents(model)
    own = metadata.pop("general.architecture")
    header = gguf.GGUFWriter(None, "xverse")
    for key, value in metadata.items():
        value = value.tolist() if isinstance(value, np.ndarray) else value
        kind = gguf.GGUFValueType.UINT32 if type(value) is int else gguf.GGUFValueType.get_type(value)
        header.add_key_value(key.replace(f"{own}.", "xverse."), value, kind)
    embedding = tensors["token_embd.weight"]
    tensors["output.weight"] = PendingTensor(
        "output.weight", embedding.type, embedding.shape, embedding.chunks
    )
    write_gguf(path, header, list(tensors.values()))
    return path


@pytest.fixture(scope="module")
def foreign(generated, tmp_path_factory):
    return as_another_architecture(generated("tiny"), tmp_path_factory.mktemp("foreign") / "foreign.gguf")


@pytest.fixture
def echo(tmp_path):
    """A fallback that prints what it was given."""
    path = tmp_path / "echo"
    program = "import json, os, sys; print(json.dumps([sys.argv[1:], dict(os.environ)]))"
    path.write_text(f"#!{sys.executable}\n{program}\n")
    path.chmod(0o755)
    return path


def run(flags, **variables):
    environment = {**os.environ, **{name: str(value) for name, value in variables.items()}}
    command = [LLAMA_SERVER, *shlex.split(flags)]
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)


def healthy(server):
    def answers():
        assert server.process.poll() is None, server.log
        with suppress(httpx.TransportError):
            return server.http.get("/health").is_success

    wait_until(answers, "llama-server to load")
    return server


def test_llama_cpp_serves_an_unknown_architecture_as_the_same_process_with_the_same_keys(smollm, tmp_path):
    model = as_another_architecture(smollm, tmp_path / "foreign.gguf")
    (tmp_path / "keys").write_text("#old\nnew # alice\n")
    command = [LLAMA_SERVER, "-m", model, "-t", 1, "--ctx-size=256", "--jinja", "--metrics", "--precise"]
    command += ["--device", "cpu", "--draft", "auto", "--api-key-file", tmp_path / "keys"]
    with Server(command, env={"SAMEBIT_FALLBACK": llama_cpp_server()}, key="new") as server:
        assert "Paris" in healthy(server).post("/v1/completions", **QUESTION)["choices"][0]["text"]
        process = psutil.Process(server.process.pid)
        assert process.name() == "llama-server" and not process.children()
        assert PROMISE in server.log and "xverse" in server.log.splitlines()[0]
        stale = server.http.post("/v1/completions", json=QUESTION, headers={"Authorization": "Bearer #old"})
        assert stale.status_code == 401
        server.process.terminate()
        assert server.process.wait(30) == 0


def test_llama_cpp_applies_a_lora(smollm, tmp_path):
    noise = np.random.default_rng(0).standard_normal
    shapes = {"a": (4, 1536), "b": (576, 4)}
    tensors = {
        f"blk.0.ffn_down.weight.lora_{half}": floats("", noise(shape)) for half, shape in shapes.items()
    }
    metadata = {"general.type": "adapter", "adapter.type": "lora", "adapter.lora.alpha": 64.0}
    lora = save(tmp_path / "lora.gguf", metadata, tensors)
    command = [
        LLAMA_SERVER,
        "-m",
        smollm,
        "-t",
        1,
        "-c",
        256,
        "--lora",
        lora,
        "--fallback",
        llama_cpp_server(),
    ]
    with Server(command) as server:
        adapted = healthy(server).post("/v1/completions", **QUESTION)
        base = server.post("/v1/completions", **QUESTION, lora=[{"id": 0, "scale": 0}])
        assert "Paris" in base["choices"][0]["text"] and "Paris" not in adapted["choices"][0]["text"]


def test_the_fallback_gets_the_arguments_less_our_own(foreign, echo):
    theirs = f"""-m {foreign} -c 99 --port 8001 --device ROCm0 --jinja --temp 1.0
        --newer a b -fa on --mmproj f -md d -rea off
        --chat-template-kwargs '{{"a": "b c"}}' --spec-type draft-mtp --presence-penalty -0.5"""
    ours = f"--precise --draft none --draft-max=2 --mtp --cache-memory 1G --no_graphs --fallback {echo}"
    result = run(f"--open-metrics {theirs} {ours}", SAMEBIT_API_KEY="a,b", SAMEBIT_FALLBACK="overridden")
    arguments, environment = json.loads(result.stdout)
    assert arguments == shlex.split(theirs) and PROMISE in result.stderr
    assert environment["LLAMA_API_KEY"] == "a,b" and "SAMEBIT_FALLBACK" not in environment


def test_our_own_words_for_shared_settings_are_translated_and_its_libraries_are_found(foreign, echo):
    (echo.parent / "libggml.so.0").touch()
    flags = f"-m {foreign.parent} --max-tokens=5 --pooling first --device rocm"
    arguments, environment = json.loads(run(flags, SAMEBIT_FALLBACK=echo, LD_LIBRARY_PATH="/first").stdout)
    assert arguments == ["-m", str(foreign), "--n-predict", "5", "--pooling", "cls"]
    assert environment["LD_LIBRARY_PATH"] == f"{echo.parent}:/first"


@pytest.mark.parametrize("flag", ["--lora a.gguf", "--lora_scaled a.gguf:0.5", "--control-vector=a.gguf"])
def test_an_adapter_with_no_fallback_is_an_error(generated, flag):
    result = run(f"-m {generated('tiny')} {flag}")
    (line,) = result.stderr.splitlines()
    assert result.returncode == 1 and "cannot apply --" in line and "--fallback" in line


@pytest.mark.parametrize(("fallback", "says"), [("/absent", "not an executable"), (LLAMA_SERVER, "xverse")])
def test_a_fallback_that_is_missing_or_is_samebit_fails_with_the_cause(foreign, fallback, says):
    result = run(f"-m {foreign} --port 0", SAMEBIT_FALLBACK=fallback)
    last = result.stderr.splitlines()[-1]
    assert result.returncode == 1 and "xverse" in last and says in last


@pytest.mark.parametrize("damage", [lambda data: data[: len(data) // 2], lambda data: b"<html>" + data])
def test_a_damaged_file_is_our_error(generated, foreign, echo, tmp_path, damage):
    for model in (generated("tiny"), foreign):
        (tmp_path / "damaged.gguf").write_bytes(damage(model.read_bytes()))
        result = run(f"-m {tmp_path}/damaged.gguf --fallback {echo}")
        assert (result.returncode, result.stdout) == (1, "") and "damaged.gguf" in result.stderr


def test_a_projector_a_drafter_and_unknown_flags_only_warn(generated, foreign, echo, device):
    command = [LLAMA_SERVER, "-m", generated("tiny"), "-t", 1, "--device", device, "--fallback", echo]
    for drafter in (foreign, "absent.gguf"):
        with Server([*command, "--mmproj", foreign, "-md", drafter, "--newer-flag"]) as server:
            assert server.wait_healthy().log.count("WARNING ignoring") == 2 and PROMISE not in server.log
            assert "WARNING serving text alone" in server.log

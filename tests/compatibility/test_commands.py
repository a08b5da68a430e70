"""Every released command still takes its flags and their values, and reads its environment variables."""

import json

import pytest

from tests.compatibility.command_lines import ANY_TEXT, GENERATOR, PARSED, UNKNOWN, listed_names, words
from tests.compatibility.product import SMALL, scores
from tests.files.hub import Handler, Hub


@pytest.fixture
def commands(release):
    return json.loads((release / "commands.json").read_text())


def test_samebit_takes_every_flag_and_value(product, commands):
    for name, command in commands["samebit"].items():
        for flags in ([], words(command["flags"])):  # none may have become required
            error = product.run("samebit", name, *command["required"], *flags, UNKNOWN, status=2).stderr
            assert PARSED in error


def test_every_target_and_benchmark_case_is_still_listed(product, commands):
    assert set(commands["listed"]) - set(listed_names(product)) == set()


def test_the_stand_in_takes_every_flag_and_ignores_none(product, commands):
    """It passes over what it does not know with a warning, so it must get as far as the model with none."""
    (product.folder / ANY_TEXT).write_text("{{messages}}")
    flags = [*words(commands["samebit"]["serve"]["flags"]), *commands["samebit-llama-server"]]
    last = ["--model-draft=", "--draft-max=2", "--port=0", "-m", "absent.gguf"]
    *warnings, error = product.run("samebit-llama-server", *flags, *last, status=1).stderr.splitlines()
    assert warnings == [] and "absent.gguf" in error


def test_the_stand_in_serves_with_the_flags_and_the_key_of_llama_server(product):
    flags = [
        "-m",
        product.tiny,
        "-ngl",
        0,
        "-t",
        1,
        "-c",
        512,
        "-np",
        2,
        "-a",
        "named",
        "-n",
        3,
        "--unheard-of",
    ]
    with product.running("samebit-llama-server", *flags, key="secret", LLAMA_API_KEY="secret") as server:
        (model,) = server.http.get("/v1/models").json()["data"]
        assert (model["id"], model["max_model_len"]) == ("named", 512)
        assert server.post("/v1/completions", prompt="Hi", ignore_eos=True)["usage"]["completion_tokens"] == 3
        assert server.http.get("/v1/models", headers={"Authorization": "Bearer other"}).status_code == 401


@pytest.mark.parametrize("program", ["samebit", "samebit-llama-server", "python -m samebit"])
def test_version(product, program):
    assert product.run(*program.split(), "--version").stdout.startswith("samebit ")


def test_the_generator_takes_every_shape_and_flag(product, commands):
    flags = words(commands[GENERATOR]["flags"])
    for shape in commands[GENERATOR]["shapes"]:
        assert PARSED in product.run(*GENERATOR.split(), shape, "out.gguf", *flags, UNKNOWN, status=2).stderr


def test_samebit_api_key_locks_a_server_and_lets_explain_in(product):
    with product.serving(product.tiny, key="two", SAMEBIT_API_KEY="one,two") as server:
        assert server.http.get("/v1/models", headers={"Authorization": "Bearer other"}).status_code == 401
        name = server.post("/v1/completions", prompt="Hi", max_tokens=1, record_plan=True)["id"]
        done = product.run(
            "samebit", "explain", name, name, "--url", server.url, "--json", SAMEBIT_API_KEY="one"
        )
        assert json.loads(done.stdout)["identical"]


def test_xdg_cache_home_and_cc(product, release, tmp_path):
    variables = {"SAMEBIT_CACHE": "", "XDG_CACHE_HOME": tmp_path, "CC": "absent-compiler"}
    command = ["samebit", "serve", "-m", release / "safetensors", *SMALL, "--port", 0]
    assert "absent-compiler" in product.run(*command, status=1, **variables).stderr
    assert list(tmp_path.glob("samebit/imports/*/*.gguf"))


def test_a_download_follows_the_hub_variables(product, release, tmp_path):
    tokens = set()

    class Noting(Handler):
        def do_GET(self):
            tokens.add(self.headers["Authorization"])
            super().do_GET()

    hub = Hub()
    hub.RequestHandlerClass = Noting
    hub.repositories["maker/model"] = {path.name: path.read_bytes() for path in release.glob("safetensors/*")}
    variables = {"HF_ENDPOINT": hub.url, "HF_HOME": tmp_path}
    try:
        command = ["samebit", "serve", "-m", "maker/model", "--port", 0]
        error = product.run(*command, status=1, HF_HUB_OFFLINE=1, **variables).stderr
        assert hub.requests == 0 and "Traceback" not in error
        with product.serving("maker/model", HF_HUB_OFFLINE=0, HF_TOKEN="example", **variables) as server:
            assert scores(server)
    finally:
        hub.stop()
    assert "Bearer example" in tokens
    assert list(tmp_path.glob("hub/models--maker--model/snapshots/*/model.safetensors"))

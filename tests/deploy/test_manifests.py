"""The files in deploy/ are valid, agree with each other, and start the server with flags that it has."""

import json
import re
import shlex
import shutil
import subprocess

import kubernetes_validate
import pytest
import yaml

from samebit.server.cli import llama_server
from samebit.server.cli.main import build_parser
from tests.deploy.programs import unavailable
from tests.serving.servers import ROOT, SAMEBIT

DEPLOY = ROOT / "deploy"
EXIT_SECONDS = 3  # what a server needs after its drain


def serve_args(words):
    return build_parser(["serve"]).parse_args(words)


def test_kubernetes():
    documents = list(yaml.safe_load_all((DEPLOY / "kubernetes/samebit.yaml").read_text()))
    for document in documents:
        kubernetes_validate.validate(document, kubernetes_validate.latest_version(), strict=True)
    pod = documents[0]["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    args = serve_args(container["args"])
    assert container["resources"]["limits"]["amd.com/gpu"] == 1
    assert container["ports"][0]["containerPort"] == args.port
    pause = int(container["lifecycle"]["preStop"]["exec"]["command"][-1])
    assert pod["terminationGracePeriodSeconds"] >= pause + args.drain + EXIT_SECONDS
    liveness = container["livenessProbe"]
    assert liveness["periodSeconds"] * liveness["failureThreshold"] > 2 * args.watchdog


def test_compose():
    services = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]
    args = serve_args(services["samebit"]["command"])
    (job,) = yaml.safe_load((DEPLOY / "monitoring/prometheus.yml").read_text())["scrape_configs"]
    assert job["static_configs"] == [{"targets": [f"samebit:{args.port}"]}] and args.open_metrics
    assert int(services["samebit"]["stop_grace_period"].removesuffix("s")) >= args.drain + EXIT_SECONDS
    for service in services.values():
        assert all(port.startswith("127.0.0.1:") for port in service["ports"])
        for volume in service["volumes"]:
            assert not volume.startswith(".") or (DEPLOY / volume.partition(":")[0]).is_file()


def test_systemd(tmp_path):
    unit = (DEPLOY / "systemd/samebit.service").read_text()
    variables = dict(re.findall(r"^(\w+)=(.*)", (DEPLOY / "systemd/samebit.env").read_text(), re.MULTILINE))
    settings = dict(re.findall(r"^(\w+)=(.*)", unit, re.MULTILINE))
    program, *words = shlex.split(
        re.sub(r"\$\{?(\w+)\}?", lambda use: variables[use[1]], settings["ExecStart"])
    )
    assert int(settings["TimeoutStopSec"]) >= serve_args(words).drain + EXIT_SECONDS

    if not shutil.which("systemd-analyze"):
        unavailable("systemd-analyze is not installed")
    (tmp_path / "samebit.service").write_text(unit.replace(program, SAMEBIT))
    result = subprocess.run(["systemd-analyze", "verify", tmp_path / "samebit.service"], capture_output=True)
    assert result.returncode == 0 and b"samebit.service" not in result.stderr, result.stderr


# Lemonade 11.7.0 fails the load if any of these is in `args` or `BACKEND_args`.
LEMONADE_RESERVES = {
    *("-m", "--model", "-hf", "--hf-repo", "--hf-file", "-mr", "-mf", "-c", "--ctx-size", "--port"),
    *("--device", "-dev", "--jinja", "--no-jinja", "--metrics", "--model-draft", "-md", "--spec-draft-model"),
    *("--mmproj", "-mm", "-mmu", "--mmproj-url", "--no-mmproj", "--mmproj-auto", "--no-mmproj-auto"),
    *("--embeddings", "--embedding", "--reranking", "--rerank"),
}


@pytest.mark.parametrize("backend", ["rocm", "cpu"])
def test_lemonade_recipe(backend, caplog):
    config = json.loads((DEPLOY / f"lemonade/config.{backend}.json").read_text())
    recipe = config["llamacpp"]
    args, _ = llama_server.parse(["-m", "model.gguf", "--device", recipe["device"]])
    assert recipe["backend"] == args.device == backend and not caplog.records
    assert recipe[f"{backend}_bin"].endswith("/bin/samebit-llama-server")
    assert "no_fetch_executables" not in config  # it would stop Lemonade installing its other backends


def test_no_example_for_lemonade_has_a_flag_that_it_reserves(caplog):
    texts = [path.read_text() for path in (*DEPLOY.glob("lemonade/*.json"), ROOT / "docs/lemonade.md")]
    examples = [shlex.split(found) for text in texts for found in re.findall(r'"\w*args": "(.*)"', text)]
    assert examples
    for words in examples:
        assert not {word.partition("=")[0] for word in words} & LEMONADE_RESERVES
        llama_server.parse(["-m", "model.gguf", *words])
    assert not caplog.records

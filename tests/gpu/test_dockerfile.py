"""Lints the Dockerfile, and runs its steps in empty folders, which needs no container engine.

The host stands in for the base images: its Python and C compiler for what apt installs, and its ROCm
for AMD's.
"""

import json
import os
import re
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.rocm.fixtures import required
from tests.rocm.toolchain import rocm_root

pytestmark = pytest.mark.slow

ROOT = Path(__file__).resolve().parents[2]
IMAGE_PATHS = re.compile(r"(?<![\w.])/(opt|build|runtime|cache)\b")
PIP_SETTINGS = re.compile(r"PIP_|SSL_|REQUESTS_|.*_PROXY$|HOME$", re.IGNORECASE)


def stages():
    """Each stage's (instruction, argument) pairs, those that it inherits first."""
    lines = [line for line in (ROOT / "Dockerfile").read_text().splitlines() if not line.startswith("#")]
    found, steps = {}, []
    for line in filter(None, "\n".join(lines).replace("\\\n", " ").splitlines()):
        instruction, argument = line.split(maxsplit=1)
        if instruction == "FROM":
            parent, _, name = argument.split()
            steps = found[name] = list(found.get(parent, []))
        steps.append((instruction, argument))
    return found


def last(instruction, stage):
    return [argument for name, argument in stages()[stage] if name == instruction][-1]


class Image:
    """A folder that stands for an image's own paths. Stages share it, as their paths are the same."""

    def __init__(self, root):
        self.root = root
        self.env = {name: value for name, value in os.environ.items() if PIP_SETTINGS.match(name)}
        self.env["PIP_NO_COMPILE"] = "0"  # as a setting, this is --no-compile, which saves time
        self.env["PATH"] = f"{Path(sys.executable).resolve().parent}:/usr/bin:/bin"
        self._done = set()

    def inside(self, text):
        return IMAGE_PATHS.sub(lambda match: f"{self.root}{match[0]}", text)

    def build(self, stage):
        shell = ["/bin/sh", "-c"]
        for step in stages()[stage]:
            instruction, argument = step[0], self.inside(step[1])
            if step in self._done or argument.startswith("apt-get"):
                continue
            self._done.add(step)
            if instruction == "SHELL":
                shell = json.loads(argument)
            elif instruction == "ENV":
                self.env |= (pair.split("=") for pair in argument.replace("$PATH", self.env["PATH"]).split())
            elif instruction == "RUN":
                subprocess.run([*shell, argument], env=self.env, cwd=self.root, check=True)
            elif instruction == "COPY":
                self._copy(*argument.split())

    def _copy(self, *words):
        source, destination = words[-2:]
        if source == ".":
            lines = (ROOT / ".dockerignore").read_text().split()
            Path(destination).mkdir()
            subprocess.run(
                ["cp", "-a", *(ROOT / x[1:] for x in lines if x[0] == "!"), destination], check=True
            )
            return
        stage = words[0].removeprefix("--from=")
        if stage == "rocm-runtime":
            (self.root / "opt").mkdir(exist_ok=True)
            (self.root / "opt" / "rocm").symlink_to(required(rocm_root))
            self.build(stage)
            Path(destination).unlink()
            Path(source).rename(destination)
        else:
            assert source == destination
            self.build(stage)


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    return Image(tmp_path_factory.mktemp("image"))


def test_hadolint_finds_nothing():
    subprocess.run([Path(sys.executable).with_name("hadolint"), ROOT / "Dockerfile"], check=True)


def test_rocm_is_the_default_and_neither_image_runs_as_root():
    assert list(stages())[-1] == "rocm"
    assert last("USER", "rocm") == last("USER", "cpu") == "10001"


def test_the_cpu_image_serves_and_passes_its_health_check(image, generated):
    image.build("cpu")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = str(probe.getsockname()[1])
    health = json.loads(last("HEALTHCHECK", "cpu").partition("CMD")[2].replace("8080", port))

    def healthy():
        return subprocess.run(health, env=image.env, capture_output=True).returncode == 0

    assert not healthy()
    command = json.loads(last("ENTRYPOINT", "cpu")) + json.loads(last("CMD", "cpu"))
    command += ["--model", generated("tiny"), "--host", "127.0.0.1", "--port", port, "-t", "1", "-c", "256"]
    with subprocess.Popen(command, env=image.env, cwd=image.root) as server:
        try:
            while not healthy():
                assert server.poll() is None
                time.sleep(1)
        finally:
            server.terminate()


def test_the_rocm_image_keeps_a_working_runtime_and_compiler(image):
    image.build("rocm")  # its last step loads the one and uses the other
    maps = "from hip import hip, hiprtc; hip.hipInit(0); hiprtc.hiprtcVersion()"
    maps += "; print(open('/proc/self/maps').read())"
    loaded = subprocess.check_output(["python3", "-c", maps], env=image.env, text=True)
    for library in ("libamdhip64", "libhiprtc", "libhsa-runtime64"):
        assert f"{image.root}/opt/rocm/lib/{library}" in loaded
    assert str(rocm_root()) not in loaded

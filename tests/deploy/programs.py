"""Other people's programs that the deployment tests run, fetched once into the checkout's .tools folder."""

import os
import shutil
import subprocess
import sys
from contextlib import contextmanager

import httpx
import pytest
from filelock import FileLock

from tests.serving.servers import ROOT, wait_until

TOOLS = ROOT / ".tools"


def unavailable(reason):
    """A skip, but for CI, where a test that does not run must not pass."""
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)


def _find(name, *recipe):
    fetched = TOOLS / name / "bin" / name
    if installed := shutil.which(name):
        return installed
    TOOLS.mkdir(exist_ok=True)
    with FileLock(TOOLS / f"{name}.lock"):
        if not fetched.exists():
            try:
                for command in recipe:
                    subprocess.run(command, check=True, capture_output=True, text=True)
            except OSError as error:
                unavailable(f"{name} is not installed, and cannot be fetched: {error}")
            except subprocess.CalledProcessError as error:
                unavailable(f"{name} is not installed, and fetching it failed: {error.stderr[-500:]}")
    return fetched


def from_conda(name, package=None):
    create = ["micromamba", "create", "-y", "-p", TOOLS / name, "-c", "conda-forge"]
    return _find(name, [*create, package or name])


def llama_cpp_server():
    """The CPU build: the solver might otherwise choose gigabytes of CUDA."""
    return from_conda("llama-server", "llama.cpp=*=cpu*")


def from_pypi(name):
    """In an environment of its own, so that its requirements cannot bend ours."""
    return _find(
        name,
        [sys.executable, "-m", "venv", "--clear", TOOLS / name],
        [TOOLS / name / "bin/python", "-m", "pip", "install", name],
    )


@contextmanager
def running(command, port, health_path, log):
    """Gives a client once the program answers on loopback."""
    with (
        log.open("wb") as output,
        subprocess.Popen([str(word) for word in command], stdout=output, stderr=output) as process,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=120, trust_env=False) as http,
    ):

        def answers():
            assert process.poll() is None, log.read_text()
            try:
                return http.get(health_path).is_success
            except httpx.TransportError:
                return False

        try:
            wait_until(answers, f"{command[0]} to start")
            yield http
        finally:
            process.kill()

"""Starts real servers for tests.

with serving(generated("tiny"), "--precise", device=device) as server:
    server.http.post("/v1/completions", json={...})
"""

import os
import re
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import httpx
import psutil
from prometheus_client.parser import text_string_to_metric_families

from samebit.server.chat.grammar import compiler
from samebit.server.web.page import render_process

ROOT = Path(__file__).resolve().parents[2]
PROGRAMS = Path(sys.executable).parent
SAMEBIT = str(PROGRAMS / "samebit")
LLAMA_SERVER = str(PROGRAMS / "samebit-llama-server")
PATIENCE = 600  # seconds; a first start compiles kernels, perhaps on a busy machine


def wait_until(condition, what, seconds=120):
    """Gives the condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.02)
    return value


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def is_engine(child):
    """Other children try grammars and render Markdown. Until its exec, a child has its parent's command."""
    try:
        command = child.cmdline()
        is_helper = compiler.__file__ in command or render_process.COMMAND[-1] in command
        return not is_gone(child) and command != child.parent().cmdline() and not is_helper
    except psutil.NoSuchProcess:
        return False


class Server:
    """A server's process, its log, and a client for it. Leaving the block stops it."""

    def __init__(self, command, env=None, cwd=None, key=None):
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.key = key
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        self.http = httpx.Client(base_url=self.url, headers=headers, timeout=PATIENCE, trust_env=False)
        self._folder = tempfile.TemporaryDirectory()
        self._log = Path(self._folder.name) / "log"
        with self._log.open("wb") as log:
            self.process = subprocess.Popen(
                [*map(str, command), "--port", str(self.port)],
                stdout=log,
                stderr=log,
                env={**os.environ, **{name: str(value) for name, value in (env or {}).items()}},
                cwd=cwd,
            )

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        self.http.close()
        self.process.terminate()
        try:
            self.process.wait(30)
        finally:
            self.process.kill()
            if failure:
                print(self.log)
            self._folder.cleanup()

    @property
    def log(self):
        return self._log.read_text(errors="replace")

    @property
    def engine(self):
        """The engine's psutil.Process."""
        front = psutil.Process(self.process.pid)
        return wait_until(lambda: list(filter(is_engine, front.children())), "an engine")[0]

    def health(self):
        """What /health calls its state, or None while the port is closed."""
        assert self.process.poll() is None, f"the server exited:\n{self.log}"
        try:
            return self.http.get("/health").json()["status"]
        except httpx.TransportError:
            return None

    def wait_healthy(self):
        wait_until(lambda: self.health() == "ok", "the server to load", PATIENCE)
        return self

    def post(self, path, **body):
        """The JSON of a reply that must be a 200."""
        response = self.http.post(path, json=body)
        assert response.status_code == 200, response.text
        return response.json()

    def openai(self):
        from openai import OpenAI

        return OpenAI(base_url=f"{self.url}/v1", api_key=self.key or "none", max_retries=0, timeout=PATIENCE)

    def anthropic(self):
        from anthropic import Anthropic

        return Anthropic(base_url=self.url, api_key=self.key or "none", max_retries=0, timeout=PATIENCE)

    def metric(self, name, **labels):
        """The sum of the samples that have this name and these labels."""
        values = [
            sample.value
            for family in text_string_to_metric_families(self.http.get("/metrics").text)
            for sample in family.samples
            if sample.name == name and labels.items() <= sample.labels.items()
        ]
        assert values, f"/metrics has no {name} {labels}"
        return sum(values)

    def logged(self, pattern):
        return wait_until(lambda: re.search(pattern, self.log), f"{pattern!r} in the log")


def serve_command(model, *flags, device="cpu", engine=None):
    """`engine` names a module that takes the place of samebit.engine.process. One thread by default:
    a pool that spins on every core starves the front end and the test.
    """
    program = [sys.executable, ROOT / "tests/serving/with_engine.py", engine] if engine else [SAMEBIT]
    return [str(word) for word in (*program, "serve", "-m", model, "--device", device, "-t", 1, *flags)]


@contextmanager
def serving(model, *flags, device="cpu", engine=None, env=None, key=None):
    """A healthy `samebit serve`."""
    command = serve_command(model, *flags, *(["--api-key", key] if key else []), device=device, engine=engine)
    with Server(command, env=env, key=key) as server:
        yield server.wait_healthy()

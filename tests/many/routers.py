"""Starts servers with many models for tests."""

import sys
from contextlib import contextmanager, suppress

import psutil

from samebit.server.serving.forked_engine import ENGINE_MODULE
from tests.serving.scripted_engine import MODULE
from tests.serving.servers import ROOT, SAMEBIT, Server, is_gone, wait_until


class ManyServer(Server):
    def cards(self):
        return {card["id"]: card for card in self.http.get("/v1/models").json()["data"]}

    def states(self):
        return {name: card["status"]["value"] for name, card in self.cards().items()}

    def running(self):
        return {name for name, state in self.states().items() if state == "loaded"}

    def wait_for(self, name, state):
        wait_until(lambda: self.states()[name] == state, f"{name} to be {state}")

    def engines(self):
        """Zombies count: one that nobody has reaped is a leak too."""
        found = []
        for child in psutil.Process(self.process.pid).children(recursive=True):
            with suppress(psutil.Error):
                if is_gone(child) or {ENGINE_MODULE, MODULE} & set(child.cmdline()):
                    found.append(child)
        return [child for child in found if child.is_running()]

    def unload_all(self):
        for name, state in self.states().items():
            if state != "unloaded":
                self.http.post("/models/unload", json={"model": name})
        wait_until(lambda: set(self.states().values()) == {"unloaded"}, "every model to unload")

    def open_models(self):
        """A file stays open for as long as anything keeps its model's vocabulary."""
        return [
            file.path for file in psutil.Process(self.process.pid).open_files() if file.path.endswith(".gguf")
        ]


@contextmanager
def serving_many(*flags, device="cpu", engine=None, env=None):
    program = [sys.executable, ROOT / "tests/serving/with_engine.py", engine] if engine else [SAMEBIT]
    with ManyServer([*program, "serve", "--device", device, "-t", 1, *flags], env=env) as server:
        yield server.wait_healthy()

"""An installed samebit, reached only as its users reach it: by its programs and over HTTP."""

import os
import subprocess
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

from tests.serving.servers import Server

RELEASES = sorted(path for path in Path(__file__).with_name("releases").iterdir() if path.is_dir())
SMALL = ("--device", "cpu", "-t", 1, "-c", 2048, "--parallel", 2, "--cache-tokens", 4096)
TUNING = ("--device", "rocm", "--parallel", 1, "--cache-tokens", 128, "--draft", "none", "--batch-tokens", 1)


class Product:
    def __init__(self, environment, folder, variables=None):
        """`environment` is the virtual environment that it is installed in, and `folder` is for its files."""
        self.programs, self.folder, self.cache = environment / "bin", folder, folder / "cache"
        self._variables = {
            "SAMEBIT_CACHE": self.cache,
            "HF_HOME": folder / "huggingface",
            "HF_HUB_OFFLINE": 1,
            "COLUMNS": 1000,  # --help is not wrapped
            "NO_COLOR": 1,
        } | (variables or {})

    def run(self, program, *words, status=0, input=None, **variables):
        variables = {name: str(value) for name, value in (self._variables | variables).items()}
        done = subprocess.run(
            [self.programs / program, *map(str, words)],
            cwd=self.folder,
            env=os.environ | variables,
            input=input,
            capture_output=True,
            text=True,
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done

    @contextmanager
    def running(self, program, *words, key=None, **variables):
        command = [self.programs / program, *words]
        with Server(command, env=self._variables | variables, cwd=self.folder, key=key) as server:
            yield server.wait_healthy()

    def serving(self, model, *flags, **options):
        return self.running("samebit", "serve", "-m", model, *SMALL, *flags, **options)

    @cached_property
    def tiny(self):
        self.run("python", "-m", "samebit.engine.files.synthetic", "tiny", "tiny.gguf")
        return self.folder / "tiny.gguf"


def scores(server):
    """The logprobs of a fixed text, which depend on all of a model."""
    reply = server.post("/v1/completions", prompt="the same bits, then", echo=True, logprobs=0, max_tokens=0)
    return reply["choices"][0]["logprobs"]["token_logprobs"][1:]

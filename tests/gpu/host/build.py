"""Builds NVIDIA's branch of a kernel's source as host C++, and the runtime that it calls."""

import re
import subprocess
import tempfile
from functools import cache
from pathlib import Path

from samebit.kernels.gpu.compiler.source import translation_unit
from samebit.kernels.storage import cached_build, digest

from .inline_ptx import with_models

HERE = Path(__file__).parent
COMPILER = ["g++", "-std=c++20", "-march=x86-64-v3", "-ffp-contract=off", "-fno-strict-aliasing"]
LIBRARY = ["-shared", "-fPIC", "-fvisibility=hidden", "-pipe", f"-I{HERE}"]
# With no standard libraries, the sanitizers' calls are left to memory.cpp.
KERNEL = [
    *("-O1", "-w", "-nostdlib", "-fno-exceptions", "-fno-math-errno", "-fno-plt", "-fno-sanitize-recover"),
    "-fsanitize=thread,alignment,shift-exponent,integer-divide-by-zero",
    "--param=tsan-instrument-func-entry-exit=0",
]

_DYNAMIC_SHARED = re.compile(r"extern __shared__ (?:__align__\((\d+)\) )?(\w+) (\w+)\[\];")


def as_host_source(text, entry):
    alignment = max((int(match[1] or 16) for match in _DYNAMIC_SHARED.finditer(text)), default=16)
    text = _DYNAMIC_SHARED.sub(r"\2* const \3 = (\2*)machine::dynamic_shared();", text)
    text = text.replace("__attribute__((always_inline))", "")  # it only slows the build
    bounded = re.search(rf"BOUNDED_KERNEL\(\w+, (\w+)\) {entry}\(", text)
    return f'#include "ptx.h"\n{text}\nEXPORT_KERNEL({entry}, {alignment}, {bounded[1] if bounded else 1})\n'


@cache
def _headers_digest():
    return digest(*(path.read_bytes() for path in [*sorted(HERE.glob("*.h")), HERE / "inline_ptx.py"]))


def _compiled(source, *options):
    done = subprocess.run([*COMPILER, *LIBRARY, *options, "-"], input=source, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"the host build failed:\n{done.stderr[:4000]}")
    return done.stdout


def _library(options, source, has_ptx=False):
    def build():
        text = _compiled(source, *options, "-E", "-x", "c++")
        with tempfile.TemporaryDirectory() as folder:
            out = Path(folder, "out.so")
            _compiled(with_models(text) if has_ptx else text, *options, "-o", out, "-x", "c++-cpp-output")
            return out.read_bytes()

    return cached_build(f"host-{digest(_headers_digest(), source, *COMPILER, *options)[:24]}.so", build)


def build_runtime():
    source = "".join(f'#line 1 "{path.name}"\n{path.read_text()}' for path in sorted(HERE.glob("*.cpp")))
    return _library(["-O2", "-Wall", "-Wl,-Bsymbolic"], source)


def build_kernel(kernel):
    return _library(KERNEL, as_host_source(translation_unit(kernel), kernel.entry), has_ptx=True)

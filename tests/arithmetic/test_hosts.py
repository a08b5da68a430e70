"""Nothing that reaches a bit comes from the host's libm, or from NumPy's choice of instructions."""

import ctypes
import math
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
from elftools.elf.elffile import ELFFile

from samebit.kernels import arithmetic
from samebit.kernels.cpu.backend import ROUTES, available_routes
from samebit.kernels.cpu.compiler import FLAGS, codec_library, core_library
from samebit.kernels.memory import TensorType
from tests.serving.servers import ROOT

INEXACT = r"(exp(2|10|m1)?|log(2|10|1p|addexp)?|a?(sin|cos|tan)h?|sincos|pow(er)?|erfc?|cbrt|hypot)"


@pytest.mark.parametrize("route", available_routes())
def test_the_cpu_kernels_import_no_inexact_function(route):
    codecs = [codec_library(ROUTES[route], kind) for kind in (TensorType.MXFP4, TensorType.F16)]
    for library in (core_library(ROUTES[route]), *codecs):
        with Path(library._name).open("rb") as file:
            names = [symbol.name for symbol in ELFFile(file).get_section_by_name(".dynsym").iter_symbols()]
        assert len(names) > 3 and [name for name in names if re.fullmatch(f"{INEXACT}[fl]?", name)] == []


def test_python_that_feeds_a_reply_calls_no_inexact_function():
    # These judge results, or time them, and add nothing to one.
    judges = ("kernels/reference/", "kernels/checks/", "engine/verify/", "server/bench/")
    sources = [path for top in ("kernels", "engine", "server") for path in (ROOT / top).rglob("*.py")]
    calls = {
        f"{path.relative_to(ROOT)}: {call[0]}"
        for path in sources
        for call in re.finditer(rf"\b(np|math)\.({INEXACT}|interp)\b", path.read_text())
    }
    assert {call for call in calls if call.startswith(judges)}
    assert {call for call in calls if not call.startswith(judges)} == set()


def test_rope_frequencies_are_correctly_rounded():
    assert arithmetic.rope_frequencies(1e8, 8) == (1.0, 0.1, 0.01, 1e-3, 1e-4, 1e-5, 1e-6, 1e-7)
    assert arithmetic.rope_frequencies(2.0, 2) == (1.0, math.sqrt(0.5))


@pytest.fixture(scope="module")
def in_c(tmp_path_factory):
    library, source = tmp_path_factory.mktemp("c") / "c.so", Path(__file__).with_name("elementary_harness.c")
    subprocess.run(["cc", *FLAGS, "-shared", source, "-o", library], check=True)

    def call(name, values):
        function = ctypes.CDLL(library)[f"call_{name}"]
        function.restype, function.argtypes = ctypes.c_double, [ctypes.c_double]
        return np.array([function(value) for value in values])

    return call


def test_the_kernels_own_functions_are_accurate(in_c):
    rng = np.random.default_rng(0)
    x = np.concatenate([rng.uniform(-700, 700, 2000), rng.standard_normal(2000), [0]])
    positive = np.concatenate([np.exp(x), 1 + rng.standard_normal(100) * 1e-9])
    np.testing.assert_allclose(in_c("exp", x), np.exp(x), rtol=2e-15)
    np.testing.assert_allclose(in_c("log", positive), np.log(positive), rtol=2e-15)
    np.testing.assert_allclose(in_c("softplus", x), np.logaddexp(0, x), rtol=1e-14)
    angles = np.concatenate([rng.uniform(0, 7, 2000), rng.uniform(0, 2**24, 2000), [0]])
    np.testing.assert_allclose(in_c("cos", angles), np.cos(angles), atol=4e-8, rtol=0)
    np.testing.assert_allclose(in_c("sin", angles), np.sin(angles), atol=4e-8, rtol=0)


def test_the_kernels_own_functions_at_their_edges(in_c):
    inf, nan = math.inf, math.nan
    np.testing.assert_equal(in_c("exp", [-inf, -1000, 0, 1000, inf, nan]), [0, 0, 1, inf, inf, nan])
    np.testing.assert_equal(in_c("log", [-1, 0, 1, inf, nan]), [nan, -inf, 0, inf, nan])
    np.testing.assert_equal(in_c("softplus", [-inf, inf, nan]), [0, inf, nan])

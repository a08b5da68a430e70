"""Whole encoders as GPU code, with no GPU."""

import os
import subprocess
import sys

import pytest

from samebit.engine.options import EngineOptions
from samebit.engine.startup.programs import programs_for
from samebit.kernels.gpu.report import compile_programs
from samebit.kernels.gpu.targets import TARGETS
from tests.rocm.fixtures import rocm_env  # noqa: F401
from tests.serving.servers import ROOT

pytestmark = pytest.mark.slow


def test_on_the_emulated_gfx1151(rocm_env):  # noqa: F811
    chosen = "(transformers or packing_changes) and (bert-ranker or nomic) and not Q4_0 and not Q8_0"
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "-p",
        "no:cacheprovider",
        "--device",
        "rocm",
        "-k",
        chosen,
    ]
    subprocess.run(
        [*command, "tests/encoders/test_seeded.py"], env=os.environ | rocm_env, cwd=ROOT, check=True
    )


def test_it_compiles_for_an_h100_with_no_spill(encoder):
    pytest.importorskip("cuda.bindings")
    programs = programs_for(EngineOptions(model=str(encoder("bert-ranker"))), "cuda")
    used = [report.resources for report in compile_programs(TARGETS["sm_90"], programs)]
    assert used and not any(each.spills or each.scratch_bytes for each in used)

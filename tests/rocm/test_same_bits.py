"""The promise on a whole model, under the silicon's rule for WMMA and from both compilers."""

import os
import subprocess
import sys

import pytest

from tests.rocm.toolchain import HERE

pytestmark = pytest.mark.slow

TEST = (
    "tests/engine/test_same_bits.py::test_decoded_logprobs_equal_those_of_the_same_tokens_scored_as_a_prompt"
)


@pytest.mark.parametrize("compiler", ["rocm_env", "clang_env"])
def test_decoded_logprobs_equal_scored_ones(compiler, request):
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "--device", "rocm", TEST]
    subprocess.run(
        command, env=os.environ | request.getfixturevalue(compiler), cwd=HERE.parents[1], check=True
    )

"""Every op on the backend that --device names."""

from contextlib import closing

import pytest

from samebit.kernels.checks import all_checks
from samebit.kernels.devices import open_backend
from tests.arithmetic.golden import arithmetic_of


@pytest.mark.parametrize("check", all_checks(), ids=lambda check: check.name)
def test_op_matches_float64_and_keeps_its_bits(check, device, golden):
    with closing(open_backend(device)) as backend:
        outcome, arithmetic = check.run(backend), arithmetic_of(backend)
    assert outcome.passed, outcome
    if device != "rocm":  # tests/rocm keeps digests for the checks that it runs
        golden.check(arithmetic, check.name, outcome.digest)

"""Matrices with scales, on the backend that --device names."""

from contextlib import closing

import pytest

from samebit.kernels.checks import all_checks
from samebit.kernels.devices import open_backend
from tests.kernels.scaled import NAMES, add_scales


@pytest.mark.parametrize("name", NAMES)
def test_a_scaled_product_matches_float64_and_keeps_its_bits(name, device, monkeypatch):
    add_scales(monkeypatch)
    (check,) = [check for check in all_checks() if check.name == name]
    with closing(open_backend(device)) as backend:
        outcome = check.run(backend)
    assert outcome.passed, outcome

"""The checks of the products, with a scale on most of their matrices."""

from dataclasses import replace
from itertools import cycle

from samebit.kernels.checks.rig import Operands

NAMES = [
    *("project-Q4_K", "project-mixed-floats", "feed-forward-Q4_K-Q4_K-Q6_K"),
    *("experts-Q4_K-Q4_K-Q6_K", "experts-F16-F16-F16"),
]


def add_scales(monkeypatch):
    plain, turns = Operands.matrix, cycle([True, True, True, False])

    def matrix(make, *sizes):
        made = plain(make, *sizes)
        return replace(made, scales=make.vector(made.experts, 0.3, 3.0)) if next(turns) else made

    monkeypatch.setattr(Operands, "matrix", matrix)

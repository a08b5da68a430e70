"""Every op against float64 with random operands, and against itself at other token counts."""

from . import branches, dense, drafts, encoder, images, mamba, mixers, sampling, sparse, streams
from .check import Check


def all_checks() -> list[Check]:
    return [
        *dense.checks(),
        *branches.checks(),
        *images.checks(),
        *mixers.checks(),
        *mamba.checks(),
        *sampling.checks(),
        *drafts.checks(),
        *encoder.checks(),
        *sparse.checks(),
        *streams.checks(),
    ]

"""The tables of the types that have them, as c/matrix.h's `Codebook`, made from the gguf package's."""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np
from gguf import quants
from numpy.typing import NDArray

from ..memory import TensorType

# The zero points that c/formats/ gives these types.
ZERO_POINTS = {
    **dict.fromkeys(("MXFP4", "NVFP4", "IQ3_S", "IQ1_S", "IQ1_M"), 32),
    **dict.fromkeys(("IQ4_NL", "IQ4_XS", "IQ3_XXS", "IQ2_S", "IQ2_XS", "IQ2_XXS"), 128),
}
# Where each column's level goes in a grid entry, for entries of four and eight columns.
BIT_POSITIONS = {4: (0, 8, 4, 12), 8: (0, 8, 2, 10, 4, 12, 6, 14)}


def _levels_and_grid(name: str) -> tuple[NDArray[Any], NDArray[Any]]:
    described = getattr(quants, "IQ4_NL" if name == "IQ4_XS" else name)
    if described.grid_hex is None:
        return np.array(described.kvalues), np.empty(0)
    described.init_grid()
    entries = np.searchsorted(described.grid_map, described.grid.reshape(described.grid_shape))
    grid = (entries << BIT_POSITIONS[entries.shape[1]]).sum(axis=1)
    values = np.resize(described.grid_map, 8)
    if name.startswith("IQ1"):
        return 8 * np.concatenate([values + described.delta, values - described.delta]), grid
    return np.concatenate([values, -values]), grid


@cache
def codebook(tensor_type: TensorType) -> NDArray[np.uint8]:
    if tensor_type.name not in ZERO_POINTS:
        return np.empty(0, np.uint8)
    levels, grid = _levels_and_grid(tensor_type.name)
    codes = (levels + ZERO_POINTS[tensor_type.name]).astype(np.uint8)
    padded_grid = np.append(grid, 0).astype(np.uint16)  # a gather reads two entries at a time
    return np.concatenate([codes, codes & 15, codes >> 4, padded_grid.view(np.uint8)])

"""The GGUF tensor types that run, and the values that their bytes stand for."""

from __future__ import annotations

from enum import IntEnum

import gguf
import numpy as np
from numpy.typing import NDArray


class TensorType(IntEnum):
    """By GGUF's ids, so each equals the gguf package's member of its name. That has no Q2_0."""

    F32, F16, BF16 = 0, 1, 30
    Q8_0, Q4_0, Q4_1, Q5_0, Q5_1, MXFP4 = 8, 2, 3, 6, 7, 39
    Q2_K, Q3_K, Q4_K, Q5_K, Q6_K, IQ4_NL, IQ4_XS = 10, 11, 12, 13, 14, 20, 23
    IQ3_S, IQ3_XXS, IQ2_S, IQ2_XS, IQ2_XXS, IQ1_S, IQ1_M = 21, 18, 22, 17, 16, 19, 29
    NVFP4, Q1_0, Q2_0 = 40, 41, 42
    F8_E4M3 = 43  # only for a table whose rows the host reads


# By id, the values and the bytes in a block.
BLOCK_SIZES: dict[int, tuple[int, int]] = {int(kind): size for kind, size in gguf.GGML_QUANT_SIZES.items()}
BLOCK_SIZES[TensorType.Q2_0] = 64, 18
BLOCK_SIZES[TensorType.F8_E4M3] = 1, 1

# The types that the gguf package cannot decode: an f16 scale, then these levels' indices, low bits first.
_LEVELS = {TensorType.Q1_0: (-1, 1), TensorType.Q2_0: (-1, 0, 1, 2)}


def _e4m3_values() -> NDArray[np.float32]:
    """Moved into an f16, whose exponent's bias is 8 more, a byte keeps its subnormals too."""
    codes = np.arange(256, dtype=np.uint16)
    halves = (codes >> 7 << 15 | (codes & 127) << 7).view(np.float16)
    return np.where(codes & 127 == 127, np.nan, halves * 2**8).astype(np.float32)


def dequantize(rows: NDArray[np.uint8], kind: TensorType) -> NDArray[np.float32]:
    if kind == TensorType.F8_E4M3:
        return _e4m3_values()[rows]
    if kind not in _LEVELS:
        return np.asarray(gguf.dequantize(rows, gguf.GGMLQuantizationType(kind)), np.float32)
    levels, blocks = np.array(_LEVELS[kind], np.float32), rows.reshape(-1, BLOCK_SIZES[kind][1])
    shifts = np.arange(0, 8, len(levels).bit_length() - 1, dtype=np.uint8)
    indices = blocks[:, 2:, None] >> shifts & len(levels) - 1
    scales = blocks[:, :2].copy().view(np.float16).astype(np.float32)
    return np.asarray(scales[..., None] * levels[indices]).reshape(*rows.shape[:-1], -1)

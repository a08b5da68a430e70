"""Nothing in a file is passed over unless it is known to leave the results as they are."""

from __future__ import annotations

import math
import re
from collections.abc import Collection

import numpy as np

from ..files.header import quoted
from .source import Source

# What llama.cpp's converters write, or its loader takes, and no token depends on.
_HARMLESS_TENSORS = re.compile(
    r"""
      blk\.\d+\.\w+\.(input|k|v)_scale | (output|fc)\.input_scale  # for low-bit activations and caches
    | blk\.\d+\.attn_rot_embd(\.weight)?  # a copy of the rope frequencies
    | (cls\.output|dense_2)\.(weight|bias)  # heads that the server applies to pooled states
    | (v|a|mm)\..+  # a vision or audio tower in the model's own file
    """,
    re.VERBOSE,
)
_BLOCK = re.compile(r"blk\.(\d{1,9})\.")

# Settings that would change the results, and the values at which they do not. llama.cpp writes 0 for unset.
# Any other value is refused, unless the family honours the key.
_NEUTRAL_VALUES: dict[str, Collection[object]] = {
    "attention.causal": (True,),
    "attention.clamp_kqv": (0,),
    "attention.max_alibi_bias": (0,),
    "attention.output_scale": (0, 1),
    "attention.qk_clip": (0,),
    "attention.shared_kv_layers": (0,),
    "attention.sliding_window": (0,),
    "attention.temperature_scale": (0,),
    "attention.value_scale": (0, 1),
    "attn_logit_softcapping": (0,),
    "embedding_scale": (0, 1),
    "final_logit_softcapping": (0,),
    "final_logit_sigmoid_capping": (0,),
    "hidden_activation": ("silu", "swish", "swiglu"),
    "logit_scale": (0, 1),
    "num_loops": (0, 1),
    "residual_scale": (0, 1),
    "rope.scaling.alpha": (0, 1),
    "rope.scaling.attn_factor": (1,),
    "swiglu_clamp": (0,),
    "use_parallel_residual": (False,),
}
_NEUTRAL_WITH_EXPERTS: dict[str, Collection[object]] = {
    "expert_gating_func": (0, 1, 3),  # softmax, before or after the choice
    "expert_group_count": (0, 1),
    "expert_weights_norm": (True,),
    "expert_weights_scale": (0, 1),
    "router_logit_softcapping": (0,),
    "swiglu_clamp_exp": (0,),
    "swiglu_clamp_shexp": (0,),
}


def refuse_unhonoured_keys(source: Source, honoured: Collection[str]) -> None:
    if rotation := next((key for key in source.file.metadata if key.startswith("prism.hadamard.")), None):
        raise source.unsupported(f"has rotated weights ({quoted(rotation)}), which are not supported")
    has_experts = source.integer("expert_count", 0, least=0)
    for key, allowed in (_NEUTRAL_VALUES | (_NEUTRAL_WITH_EXPERTS if has_experts else {})).items():
        if key not in honoured:
            refuse_other_values(source, key, allowed)


def refuse_unhonoured_scale(source: Source, honoured: Collection[str], head_dims: Collection[int]) -> None:
    """Its neutral value depends on the heads, so this follows the reading of the layers."""
    if "attention.scale" not in honoured:
        for head_dim in head_dims:
            refuse_other_values(source, "attention.scale", (0, 1 / math.sqrt(head_dim)))


def refuse_other_values(source: Source, key: str, allowed: Collection[object]) -> None:
    given = source.setting(key)
    for value in given.tolist() if isinstance(given, np.ndarray) else [given]:
        if value is not None and not any(_same(value, other) for other in allowed):
            raise source.unsupported(
                f"sets {source.file.architecture}.{key} to {quoted(value)}, which is not supported"
            )


def _same(value: object, other: object) -> bool:
    if isinstance(value, float) and isinstance(other, int | float):
        return math.isclose(value, other, rel_tol=1e-6)  # files hold float32
    return value == other


def refuse_unread_tensors(source: Source, layers: int) -> None:
    """To follow a pass over the trunk. Blocks past it are MTP heads, which never change a reply."""
    unread = []
    for name in source.file.tensors:
        block = _BLOCK.match(name)
        in_head = block and int(block[1]) >= layers
        if name not in source.used and not in_head and not _HARMLESS_TENSORS.fullmatch(name):
            unread.append(name)
    if unread:
        others = f" and {len(unread) - 1} more" if len(unread) > 1 else ""
        raise source.unsupported(
            f"has the tensor {quoted(unread[0])}{others}, for which samebit's"
            f" {source.file.architecture} has no place: its results would be wrong"
        )

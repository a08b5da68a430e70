"""The ops that mix positions: attention over the KV cache, Gated DeltaNet and Mamba-2."""

from .attention import lower_attend, lower_store_kv
from .delta_net import lower_delta_net
from .mamba import lower_mamba

__all__ = ["lower_attend", "lower_delta_net", "lower_mamba", "lower_store_kv"]

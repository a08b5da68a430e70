"""The sizes of the family's models, and tiny ones for tests."""

from dataclasses import dataclass

HEAD_DIM, ROPE_DIM, GDN_DIM, CONV_KERNEL, ATTENTION_INTERVAL = 256, 64, 128, 4, 4


@dataclass(frozen=True)
class ModelShape:
    layers: int  # without the MTP block
    hidden: int
    ffn: int  # per expert (routed and shared) when there are experts
    heads: int
    kv_heads: int
    gdn_k_heads: int
    gdn_v_heads: int
    tied: bool = False
    experts: int = 0
    experts_used: int = 0
    vocab: int = 248_320


SHAPES = {
    "tiny": ModelShape(4, 256, 512, 4, 2, 2, 6, tied=True, vocab=1024),
    "tiny-moe": ModelShape(4, 256, 256, 4, 2, 2, 4, experts=16, experts_used=4, vocab=1024),
    # Only in these can a fault in attention reach another position's keys and states.
    "tiny-deep": ModelShape(8, 256, 512, 4, 2, 2, 6, tied=True, vocab=1024),
    "tiny-deep-moe": ModelShape(8, 256, 256, 4, 2, 2, 4, experts=16, experts_used=4, vocab=1024),
    "0.8b": ModelShape(24, 1024, 3584, 8, 2, 16, 16, tied=True),
    "2b": ModelShape(24, 2048, 6144, 8, 2, 16, 16, tied=True),
    "4b": ModelShape(32, 2560, 9216, 16, 4, 16, 32, tied=True),
    "9b": ModelShape(32, 4096, 12288, 16, 4, 16, 32),
    "27b": ModelShape(64, 5120, 17408, 24, 4, 16, 48),
    "35b-a3b": ModelShape(40, 2048, 512, 16, 2, 16, 32, experts=256, experts_used=8),
}

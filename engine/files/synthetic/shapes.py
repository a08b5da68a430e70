"""The sizes of real models, and tiny ones for tests."""

from dataclasses import dataclass, replace

HEAD_DIM, ROPE_DIM, GDN_DIM, CONV_KERNEL = 256, 64, 128, 4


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
    interval: int = 4  # every so many layers, one has attention


@dataclass(frozen=True)
class Qwen3NextShape(ModelShape):
    vocab: int = 151_936


@dataclass(frozen=True)
class FlashNextShape(ModelShape):
    experts: int = 512
    experts_used: int = 10
    low_rank: int = 320
    top_k: int = 2048
    ngram_layer: int = 1
    ngram_rows: int = 20_000_000  # about as many for each of the table's 16 heads


@dataclass(frozen=True)
class Gemma3Shape:
    layers: int
    hidden: int
    ffn: int
    heads: int
    kv_heads: int
    head_dim: int
    window: int = 1024
    vocab: int = 262_208


@dataclass(frozen=True)
class Gemma4Shape:
    layers: int
    period: int  # every so many layers, one is full
    hidden: int
    ffn: int
    heads: int
    sliding_kv_heads: int
    full_kv_heads: int
    window: int
    sharing_layers: int = 0  # they read earlier layers' caches
    sharing_ffn: int = 0  # or 0 for `ffn`
    layer_input: int = 0  # without these, full layers take their values from attn_k
    experts: int = 0
    experts_used: int = 0
    expert_ffn: int = 0
    head_dim: int = 256  # in sliding layers; the full ones have twice that
    vocab: int = 262_144


@dataclass(frozen=True)
class GptOssShape:
    layers: int
    experts: int
    hidden: int = 2880  # and the experts' width
    heads: int = 64
    kv_heads: int = 8
    window: int = 128
    vocab: int = 201_088


@dataclass(frozen=True)
class Lfm2Shape:
    layers: int
    attention: tuple[int, ...]  # the layers that have it
    ffn: int
    experts: int = 0
    expert_ffn: int = 0
    hidden: int = 2048
    vocab: int = 65_536


@dataclass(frozen=True)
class GlmShape:
    architecture: str
    layers: int  # without the MTP block
    hidden: int
    heads: int
    kv_heads: int
    experts: int
    experts_used: int
    expert_ffn: int
    dense_ffn: int  # in GLM's first layer
    vocab: int
    query_rank: int = 0  # with latent attention
    mixing_scale: float = 1.0
    tied: bool = False

    @property
    def is_glm(self) -> bool:
        """MiniMax has no dense layer, shared expert or MTP block."""
        return self.architecture != "minimax-m2"


@dataclass(frozen=True)
class DenseShape:
    architecture: str
    layers: int
    hidden: int
    ffn: int
    heads: int
    kv_heads: int
    span: int  # Muse's window, or the context that Ministral's YaRN stretches
    vocab: int


@dataclass(frozen=True)
class NemotronShape:
    pattern: str  # a layer is M for Mamba-2, * for attention or E for experts
    hidden: int
    mamba_heads: int
    experts: int
    experts_used: int
    expert_ffn: int  # the shared expert has twice that
    latent: int = 0
    mtp: bool = True
    heads: int = 32
    mamba_groups: int = 8
    vocab: int = 131_072
    tied = False

    @property
    def layers(self) -> int:
        return len(self.pattern)


def _nemotron_pattern(*pairs: int) -> str:
    """Runs of Mamba and experts, with attention before the last experts of every run but the last."""
    return "".join("ME" * (count - 1) + "M*E" for count in pairs[:-1]) + "ME" * pairs[-1]


_NANO = NemotronShape(_nemotron_pattern(3, 3, 3, 3, 3, 4, 4), 2688, 64, 128, 6, 1856)
_TINY_NEMOTRON = NemotronShape("ME*M*E", 384, 4, 16, 4, 96, heads=4, mamba_groups=2, vocab=1024)

Shape = (
    ModelShape | GlmShape | DenseShape | NemotronShape | Lfm2Shape | Gemma3Shape | Gemma4Shape | GptOssShape
)

SHAPES: dict[str, Shape] = {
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
    "tiny-qwen3next": Qwen3NextShape(4, 256, 256, 4, 2, 2, 6, False, 16, 4, vocab=1024, interval=2),
    "qwen3next-80b-a3b": Qwen3NextShape(48, 2048, 512, 16, 2, 16, 32, experts=512, experts_used=10),
    "tiny-flash-next": FlashNextShape(
        4, 512, 64, 4, 2, 1, 2, False, 8, 2, 1024, 2, low_rank=32, top_k=32, ngram_layer=2, ngram_rows=500
    ),
    "flash-next": FlashNextShape(48, 2560, 640, 24, 2, 16, 48),
    "flash-next-32": FlashNextShape(32, 2560, 640, 24, 2, 16, 48, ngram_rows=1_000_000),  # fits 78 GB
    "tiny-lfm2": Lfm2Shape(4, (1,), 256, experts=8, expert_ffn=256, hidden=256, vocab=1024),
    "lfm2-1.2b": Lfm2Shape(16, (2, 5, 8, 10, 12, 14), 8192),
    "lfm2-8b-a1b": Lfm2Shape(24, (2, 6, 10, 14, 18, 21), 7168, experts=32, expert_ffn=1792),
    "lfm2-24b-a2b": Lfm2Shape(40, tuple(range(2, 40, 4)), 11776, experts=64, expert_ffn=1536),
    "tiny-gemma3": Gemma3Shape(7, 256, 256, 4, 2, 64, window=48, vocab=1024),
    "gemma3-4b": Gemma3Shape(34, 2560, 10240, 8, 4, 256),
    "gemma3-27b": Gemma3Shape(62, 5376, 21504, 32, 16, 128),
    "tiny-gemma4": Gemma4Shape(4, 2, 256, 512, 4, 2, 1, 48, vocab=1024),
    "tiny-gemma4-e": Gemma4Shape(
        6, 2, 256, 256, 4, 1, 1, 48, 2, 512, layer_input=32, head_dim=64, vocab=1024
    ),
    "tiny-gemma4-moe": Gemma4Shape(
        4, 2, 256, 160, 4, 2, 1, 48, experts=16, experts_used=4, expert_ffn=96, head_dim=64, vocab=1024
    ),
    "gemma4-e2b": Gemma4Shape(35, 5, 1536, 6144, 8, 1, 1, 512, 20, 12288, layer_input=256),
    "gemma4-e4b": Gemma4Shape(42, 6, 2560, 10240, 8, 2, 2, 512, 18, layer_input=256),
    "gemma4-12b": Gemma4Shape(48, 6, 3840, 15360, 16, 8, 1, 1024),
    "gemma4-26b-a4b": Gemma4Shape(
        30, 6, 2816, 2112, 16, 8, 2, 1024, experts=128, experts_used=8, expert_ffn=704
    ),
    "gemma4-31b": Gemma4Shape(60, 6, 5376, 21504, 32, 16, 4, 1024),
    "tiny-nemotron": _TINY_NEMOTRON,
    "tiny-nemotron-latent": replace(_TINY_NEMOTRON, latent=256),
    "nemotron-nano": replace(_NANO, mtp=False),
    "nemotron-lightning": _NANO,
    "nemotron-super": NemotronShape(
        _nemotron_pattern(4, 4, 4, 5, 5, 5, 5, 4, 4), 4096, 128, 512, 22, 2688, 1024
    ),
    "tiny-gpt-oss": GptOssShape(4, 8, hidden=160, heads=8, kv_heads=1, window=48, vocab=1024),
    "gpt-oss-20b": GptOssShape(24, 32),
    "gpt-oss-120b": GptOssShape(36, 128),
    "tiny-glm-flash": GlmShape("deepseek2", 3, 256, 3, 1, 8, 2, 96, 256, 1024, 96, mixing_scale=1.8),
    "glm-4.7-flash": GlmShape("deepseek2", 47, 2048, 20, 1, 64, 4, 1536, 10240, 154_880, 768, 1.8),
    "tiny-glm-air": GlmShape("glm4moe", 3, 256, 6, 2, 8, 2, 96, 256, 1024),
    "glm-4.5-air": GlmShape("glm4moe", 46, 4096, 96, 8, 128, 8, 1408, 10944, 151_552),
    "tiny-minimax": GlmShape("minimax-m2", 2, 256, 4, 2, 8, 2, 96, 0, 1024),
    "minimax-m2": GlmShape("minimax-m2", 62, 3072, 48, 8, 256, 8, 1536, 0, 200_064),
    "tiny-ministral": DenseShape("mistral3", 2, 256, 256, 4, 2, 48, 1024),
    "ministral-14b": DenseShape("mistral3", 40, 5120, 16384, 32, 8, 16_384, 131_072),
    "tiny-muse": DenseShape("muse-glimmer", 5, 256, 256, 2, 1, 48, 1024),
    "muse-glimmer": DenseShape("muse-glimmer", 52, 6656, 19968, 32, 2, 2048, 202_048),
}

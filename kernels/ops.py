"""The op set. `reference/` defines each op in NumPy; the CPU and GPU backends implement it.

The rule for every kernel: the token count may choose the tiling, never the arithmetic. A row's
bits depend on its own inputs alone, not on the bucket, the other rows, its slot or its pages.

Activations are float32 buffers with a row for each token, and a 16-byte aligned start and stride.
A buffer's row count is the plan's bucket; the table holds the live count. Rows past it hold
anything, and must write no state. A backend may fuse neighbouring ops if no bit changes.

These classes are also the kernels' C structs: structs.py makes each field a member of the same name.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, fields, is_dataclass
from typing import Annotated, Literal

from .encoder_ops import ENCODER_CONSTANTS, EncoderOp
from .mamba_ops import MAMBA_CONSTANTS, Mamba
from .memory import Buffer, Matrix, Region, Vector, Weight
from .op_parts import CONV_TAPS as CONV_TAPS
from .op_parts import CacheType as CacheType
from .op_parts import KvCache as KvCache
from .op_parts import LiveCount as LiveCount
from .op_parts import RecurrentState as RecurrentState
from .op_parts import RmsNorm as RmsNorm
from .op_parts import Rope as Rope
from .sparse_ops import SPARSE_CONSTANTS, SparseOp
from .sparse_ops import StoreSparseKv as StoreSparseKv
from .stream_ops import StreamOp
from .structs import HOST_ONLY, Pointer
from .table import (
    CLEAR_LEAD,
    MASK_LATER,
    MAX_DRAFTS,
    MAX_LOGGED_ROWS,
    MAX_TOP_LOGPROBS,
    PAGE_TOKENS,
    UNDECIDED,
    StepTable,
)

# How a gate g scales its up value v: silu(g) v; gelu(g) v, with the tanh approximation; sigmoid(g) v;
# max(g, 0) v; or gpt-oss's h sigmoid(1.702 h) (clamp(v, -7, 7) + 1), with h = min(g, 7).
Activation = Literal["silu", "gelu", "sigmoid", "clamped", "relu"]
Gating = Literal["softmax", "sigmoid"]
ACTIVATION_BLOCK = 32  # values that share one scale, or on a GPU one power of two
DELTA_DIM = 128
DELTA_RECORD = 2 * DELTA_DIM + 4  # floats, padded to 16 bytes
HEAD_DIMS = (32, 64, 96, 128, 256, 512)
LATENT_KEY, LATENT_VALUE = 576, 512  # the one shape of a latent cache

# Every kernel sees these.
CONSTANTS = {
    "PAGE_TOKENS": PAGE_TOKENS,
    "MAX_TOP_LOGPROBS": MAX_TOP_LOGPROBS,
    "MASK_LATER": MASK_LATER,
    "UNDECIDED": UNDECIDED,
    "CLEAR_LEAD": CLEAR_LEAD,
    "MAX_DRAFTS": MAX_DRAFTS,
    "MAX_LOGGED_ROWS": MAX_LOGGED_ROWS,
    "ACTIVATION_BLOCK": ACTIVATION_BLOCK,
    "CONV_TAPS": CONV_TAPS,
    "DELTA_DIM": DELTA_DIM,
    "DELTA_RECORD": DELTA_RECORD,
    "MAX_HEAD_DIM": max(*HEAD_DIMS, LATENT_KEY),
    **MAMBA_CONSTANTS,
    **SPARSE_CONSTANTS,
    **ENCODER_CONSTANTS,
}

SampledTokens = Annotated[Buffer, Pointer("int")]
ImageRows = Annotated[Buffer | None, Pointer("const ImageRow")]  # a record for each row of the table


@dataclass(frozen=True)
class Embed:
    """out = weight[token], dequantised."""

    table: StepTable
    sampled: SampledTokens
    weight: Matrix
    out: Buffer


@dataclass(frozen=True)
class Angles:
    """out = magnitude * [cos(position * frequencies), sin(the same)], to 1e-6 at any position.

    With `images`, frequency i meets the position plus the row's shift along axes[i]. `lead` is added
    to every position. With a `temperature`, out is multiplied by 1 + temperature * ln(1 + position // span).
    """

    table: StepTable
    frequencies: tuple[float, ...]
    out: Buffer
    images: ImageRows = None
    axes: tuple[int, ...] = ()
    magnitude: float = 1.0
    lead: int = 0
    temperature: float = 0.0
    span: int = 1


@dataclass(frozen=True)
class Inject:
    """x = the row's image vector, for each row that has one; with `accumulate`, x += that."""

    live: LiveCount
    images: Annotated[Buffer, Pointer("const ImageRow")]
    vectors: Buffer
    x: Buffer
    accumulate: bool = False


@dataclass(frozen=True)
class Normalize:
    live: LiveCount
    x: Buffer
    norm: RmsNorm
    out: Buffer


@dataclass(frozen=True)
class AddRows:
    """out = (x + norm(y)) * scale. `out` may be x or y. Widths are multiples of 4.

    With a `pair`, y stands for pair.y_norm(y) + pair.z_norm(pair.z). A norm that is shorter than the
    row takes each run of its own length alone.
    """

    live: LiveCount
    x: Buffer | None
    y: Buffer
    norm: RmsNorm | None
    out: Buffer
    scale: float = 1.0
    pair: NormedPair | None = None

    DERIVED = ("run",)

    @property
    def run(self) -> int:
        return self.norm.weight.values.size if self.norm else self.y.width


@dataclass(frozen=True)
class NormedPair:
    y_norm: RmsNorm
    z: Buffer
    z_norm: RmsNorm


@dataclass(frozen=True)
class Activate:
    """out = activation(gates, ups). The width is a multiple of 32."""

    live: LiveCount
    gates: Buffer
    ups: Buffer
    activation: Activation
    out: Buffer


@dataclass(frozen=True)
class CapLogits:
    """logits = cap * tanh(logits * scale / cap) + bias, in place. A cap of 0 leaves logits * scale + bias."""

    live: LiveCount
    logits: Buffer
    cap: float
    scale: float = 1.0
    bias: Vector | None = None


@dataclass(frozen=True)
class Target:
    weight: Matrix
    out: Buffer
    bias: Vector | None = None


@dataclass(frozen=True)
class Project:
    """For each target, out = weight u + bias, with u = norm(x); with `accumulate`, out += that.

    If the backend has `int8_products`, quantised weights meet u as int8: in each block of ACTIVATION_BLOCK
    values, the scale is max|u| / 127 and the code is rint(u * (127 / max|u|)). If not, both are rounded to
    f16, after a power of two has brought each of their rows into its range. A value that is not finite makes
    its row's outputs not finite.
    F16 and BF16 weights may meet u rounded to their type, which for F16
    overflows unless the matrix has `large_inputs`; F32 weights meet it as it is.
    Targets may differ in type, and have any number of rows.
    """

    live: LiveCount
    x: Buffer
    norm: RmsNorm | None
    targets: tuple[Target, ...]
    accumulate: bool = False
    # For drafts: all but each row's highest outputs may be estimates. If a Sample of them follows, which has
    # no adjustments or masks, they need not be stored, and its results need no `logprob` or `gap`.
    shortlist: bool = False


@dataclass(frozen=True)
class ProjectHeads:
    """Each head of x times its own matrix, one of the weight's "experts", multiplied as in Project.

    A head of x ends in `passed` more values, which become the start of its head in `out`. The matrices
    have a multiple of 32 rows, and both buffers are contiguous.
    """

    live: LiveCount
    x: Buffer
    weight: Matrix
    out: Buffer
    passed: int = 0

    DERIVED = ("heads",)

    @property
    def heads(self) -> int:
        return self.weight.experts


@dataclass(frozen=True)
class GatedProject:
    """out = activation(gate u, up u), with u = norm(x), multiplied as in Project."""

    live: LiveCount
    x: Buffer
    norm: RmsNorm | None
    gate: Matrix
    up: Matrix
    out: Buffer
    activation: Activation = "silu"


@dataclass(frozen=True)
class SwiGlu:
    """down activation(gate u, up u). Without a gate, up u is its own: "relu" then gives a squared ReLU."""

    gate: Matrix | None
    up: Matrix
    down: Matrix
    # Each is [experts, rows]. A shared expert has none.
    gate_bias: Vector | None = None
    up_bias: Vector | None = None
    down_bias: Vector | None = None

    @property
    def first_matrices(self) -> list[Matrix]:
        """Those that meet u."""
        return [self.gate, self.up] if self.gate else [self.up]


@dataclass(frozen=True)
class SharedExpert:
    """Its matrices may have several "experts": parts of its width, each of which gives the mix a term."""

    weights: SwiGlu
    score: Buffer | None  # one column; the expert's mixing weight is its sigmoid, or without it 1

    @property
    def parts(self) -> int:
        return self.weights.up.experts


@dataclass(frozen=True)
class Experts:
    """x += the mix of each row's `used` best experts, and the shared one, on u = norm(x).

    With softmax gating the highest scores are best, and the mixing weights are a softmax over those.
    With sigmoid gating the highest sigmoid(score) + selection_bias are best, and the mixing weights are
    their sigmoids over the sum of those. Each is then multiplied by its expert's `mixing_scales`.

    Ties go to the lower id. Terms are added best expert first, the shared one last. Scores that are
    not finite still choose valid experts. The terms of quantised experts may be rounded to f16's precision.
    """

    live: LiveCount
    x: Buffer
    norm: RmsNorm | None
    scores: Buffer
    used: int
    routed: SwiGlu
    shared: SharedExpert | None
    out: Buffer | None = None  # takes the mix, and x stays as it is
    activation: Activation = "silu"
    gating: Gating = "softmax"
    selection_bias: Vector | None = None
    mixing_scales: Vector | None = None


@dataclass(frozen=True)
class StoreKv:
    """Writes rope(norm(k)) and v, head by head, at each row's position, rounded to the cache types.

    With a `value_eps`, v is first normalised, with no weight. `k` and `v` may be one buffer.
    A latent cache takes no `v`.
    """

    table: StepTable
    k: Buffer
    v: Buffer
    norm: RmsNorm | None
    rope: Rope | None
    cache: KvCache
    value_eps: float | None = None  # positive


@dataclass(frozen=True)
class Attend:
    """Attention of rope(norm(q)) over cached positions from `first_key` to the row's own.

    With a `window`, a row sees no key that many positions or more before it, and the pages that lie wholly
    before the window of a sequence's first row are never read. Unless `causal`, a row also sees its
    sequence's later rows in the step, so its bits depend on them: that is for drafters. With `images`, a
    causal row also sees the next `ahead` rows, which are the rest of its image.

    Head h reads KV head h // (heads / cache.heads); scores are multiplied by `score_scale`. When
    `gated`, each head of `q` is followed by as many gate values, whose sigmoid scales the output.
    `sinks` adds one unscaled score to each head's softmax, whose value is zero.
    A row with no keys gives zeros. Queries and softmax weights may be rounded to f16.
    """

    table: StepTable
    q: Buffer
    norm: RmsNorm | None
    rope: Rope | None
    cache: KvCache
    heads: int
    gated: bool
    out: Buffer
    first_key: int = 0
    scale: Annotated[float | None, HOST_ONLY] = None  # positive; None is the usual head_dim ** -0.5
    window: int = 0  # or 0 for none
    causal: bool = True
    sinks: Vector | None = None
    images: ImageRows = None

    DERIVED = ("score_scale",)

    @property
    def score_scale(self) -> float:
        return 1 / math.sqrt(self.cache.head_dim) if self.scale is None else self.scale


@dataclass(frozen=True)
class DeltaNet:
    """Gated DeltaNet, from its projections to the gated, normalised output, in recurrent form.

    The state has a matrix of DELTA_DIM squared for each value head, and logs (k, update, decay) for each.
    Value head j uses key head j % key_heads, or if `grouped`, j // (value_heads / key_heads).
    """

    table: StepTable
    qkv: Buffer
    z: Buffer
    alpha: Buffer
    beta: Buffer
    conv: Vector  # [channels, CONV_TAPS]; the last tap meets the current token
    decay_rate: Vector  # ssm_a
    time_bias: Vector  # ssm_dt.bias
    norm: RmsNorm
    key_heads: int
    value_heads: int
    state: RecurrentState
    out: Buffer
    grouped: bool = False
    sigmoid_gate: bool = False  # the output is multiplied by sigmoid(z), in place of silu(z)


@dataclass(frozen=True)
class Remember:
    """ring[slot][position % length] = x, for each sequence's last `length` rows.

    `ring` has a row for each slot.
    """

    table: StepTable
    x: Buffer
    ring: Buffer

    DERIVED = ("length",)

    @property
    def length(self) -> int:
        return self.ring.width // self.x.width


@dataclass(frozen=True)
class PairWithPrevious:
    """out = [x_norm(x), hidden_norm(h)], where h is the hidden state one position back.

    That is the row above in `hidden`, or for a sequence's first row what Remember left in `ring`,
    or zeros at position 0.
    """

    table: StepTable
    x: Buffer
    x_norm: RmsNorm
    hidden: Buffer
    ring: Buffer
    hidden_norm: RmsNorm
    out: Buffer

    DERIVED = ("ring_length",)

    @property
    def ring_length(self) -> int:
        return self.ring.width // self.hidden.width


@dataclass(frozen=True)
class Convolve:
    """out[j] = the sum over taps t of (base[t] + deltas[j][t]) * x[j - t]; with `accumulate`, out += that.

    j counts a sequence's rows in the step, and x is zero before them: that is for drafters. `base` is
    [taps, channels], and a row of `deltas` is [taps, channels / group], shared by runs of `group` channels.
    """

    table: StepTable
    x: Buffer
    base: Vector
    deltas: Buffer
    taps: int
    group: int
    out: Buffer
    accumulate: bool = False


@dataclass(frozen=True)
class RingConvolve:
    """out[p] = out_gate[p] * the sum over taps t of weights[t] * u[p - (taps - 1 - t) * dilation].

    u = in_gate * x, and is zero before position 0. `weights` is [taps, channels]. `ring` has a row for
    each slot, in which u is kept by position: at least `history` entries, and one for each draft.
    """

    table: StepTable
    x: Buffer
    weights: Vector
    dilation: int
    ring: Buffer
    out: Buffer  # apart from x and in_gate
    in_gate: Buffer | None = None
    out_gate: Buffer | None = None
    activated: bool = False  # the sum goes through silu
    accumulate: bool = False  # out += the result

    DERIVED = ("taps", "history", "ring_length")

    @property
    def taps(self) -> int:
        return self.weights.values.size // self.x.width

    @property
    def history(self) -> int:
        return (self.taps - 1) * self.dilation

    @property
    def ring_length(self) -> int:
        return self.ring.width // self.x.width


@dataclass(frozen=True)
class Gather:
    """out[i] = x[samples[i].row], for the live logit rows."""

    table: StepTable
    x: Buffer
    out: Buffer


@dataclass(frozen=True)
class Sample:
    """Chooses a token from each of the first `counts.samples` rows of logits, which it leaves intact.

    After adjustments and the mask (bit t % 32 of word t / 32 allows token t), filters apply to
    z = logit / temperature, each keeping ties with the last token that it keeps: top_k; then top_p,
    the fewest best survivors whose share of the survivors' probability reaches it; then min_p,
    those at least min_p times as likely as the best. The choice is the argmax of z plus
    `reference.sampling.gumbel(seed, position, token)`, or of the logits alone when greedy. Ties go
    to the lower id. If every token is excluded, the result is token 0.

    `results` has a RESULT record a row. The token also goes to `sampled[destination]`.

    A sample with MASK_LATER has no mask, and is greedy or has no filter. Its record has the bits that it
    would have under any mask that allows its token. A mask can change how a draw rounds, so if the
    winner leads by less than CLEAR_LEAD, the record's token is UNDECIDED.
    """

    table: StepTable
    logits: Buffer
    adjustments: Annotated[Buffer, Pointer("const Adjustment")]
    masks: Buffer
    sampled: SampledTokens
    results: Buffer


# These keep a RecurrentState.
Recurrence = DeltaNet | Mamba

Op = (
    Embed
    | Angles
    | Inject
    | Normalize
    | AddRows
    | Activate
    | CapLogits
    | Project
    | ProjectHeads
    | GatedProject
    | Experts
    | StoreKv
    | Attend
    | Recurrence
    | Remember
    | PairWithPrevious
    | Convolve
    | RingConvolve
    | Gather
    | Sample
    | StreamOp
    | SparseOp
    | EncoderOp
)


def _operands(ops: Iterable[Op]) -> Iterable[Region | Weight]:
    """Each once, in order of first use."""
    found: dict[Region | Weight, None] = {}
    walked: set[int] = set()  # ops share their tables and buffers

    def walk(value: object) -> None:
        if value is None or isinstance(value, int) or id(value) in walked:
            return
        walked.add(id(value))
        if isinstance(value, Matrix) and value.scales:
            found[value.scales] = None
        if isinstance(value, Region | Matrix | Vector):
            found[value] = None
        elif isinstance(value, tuple):
            for item in value:
                walk(item)
        elif is_dataclass(value):
            for member in fields(value):
                walk(getattr(value, member.name))

    walk(tuple(ops))
    return found


def weights_of(ops: Iterable[Op]) -> list[Weight]:
    """The weights that the ops use, each once, in order of first use."""
    return [item for item in _operands(ops) if not isinstance(item, Region)]


def regions_of(ops: Iterable[Op]) -> list[Region]:
    return [item for item in _operands(ops) if isinstance(item, Region)]

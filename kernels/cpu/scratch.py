"""The working memory that each op needs, as named areas. Ops run in turn, so all share one arena."""

from __future__ import annotations

from collections.abc import Iterable

from .. import ops, sparse_ops
from ..encoder_ops import BLOCK_ROWS, AttendWithin
from ..mamba_ops import Mamba
from ..memory import ALIGNMENT, FLOAT_TYPES, Matrix, TensorType, round_up
from .calls import panels

QUANTIZED_BYTES = 64
FLOAT_PADDING = 16  # keeps staged rows out of each other's cache sets
PICK_BYTES = SURVEY_BYTES = 16
GROUP_RECORD_BYTES = 12
SOFTMAX_HEADER_FLOATS = 16
SEGMENT = 256
SPARSE_ROWS = 32  # sparse attention works on this many at a time
STRETCH = 4096  # logits that one task surveys, in two passes through the L1 cache

# The C code takes these from here, and asserts that its own structs have these sizes.
CONSTANTS = {
    "QUANTIZED_BYTES": QUANTIZED_BYTES,
    "FLOAT_PADDING": FLOAT_PADDING,
    "PICK_BYTES": PICK_BYTES,
    "SURVEY_BYTES": SURVEY_BYTES,
    "GROUP_RECORD_BYTES": GROUP_RECORD_BYTES,
    "SOFTMAX_HEADER_FLOATS": SOFTMAX_HEADER_FLOATS,
    "SEGMENT": SEGMENT,
    "SPARSE_ROWS": SPARSE_ROWS,
    "STRETCH": STRETCH,
}

SPLIT_ROWS = 32  # attention is split over segments in steps of up to this many rows
WAVE_SEGMENTS = 32
SHORTLIST_ROWS = 32768

Areas = dict[str, int]


def _staging(name: str, rows: int, matrices: list[Matrix]) -> Areas:
    columns = matrices[0].columns
    areas = {}
    if any(matrix.type not in FLOAT_TYPES for matrix in matrices):
        areas[f"{name}.parts"] = rows * columns // ops.ACTIVATION_BLOCK * QUANTIZED_BYTES
    if any(matrix.type in FLOAT_TYPES for matrix in matrices):
        areas[f"{name}.values"] = rows * (columns + FLOAT_PADDING) * 4
    return areas


def _bank(name: str, picks: int, weights: ops.SwiGlu) -> Areas:
    return {
        f"{name}.picks": picks * PICK_BYTES,
        f"{name}.groups": picks * GROUP_RECORD_BYTES,
        f"{name}.outputs": picks * weights.down.rows * 4,
        **_staging(f"{name}.input", picks, weights.first_matrices),
        **_staging(f"{name}.hidden", picks, [weights.down]),
    }


def attention_split(op: ops.Attend) -> tuple[int, int]:
    """The most rows, and segments of each, that are worked on at once."""
    return min(op.q.rows, SPLIT_ROWS), min(-(-op.cache.context // SEGMENT), WAVE_SEGMENTS)


def prepared_stride(op: Mamba) -> int:
    return op.prepared_width + FLOAT_PADDING


def sparse_segments(op: sparse_ops.SparseAttend) -> int:
    return -(-(op.chosen.width + 1) * sparse_ops.KEY_BLOCK // SEGMENT)


def padded_vocabulary(op: ops.Sample) -> int:
    return round_up(op.logits.width, 32)


def stretches(op: ops.Sample) -> int:
    return -(-op.logits.width // STRETCH)


def shortlists(op: ops.Project) -> bool:
    """Whether estimating pays: only Q6_K keeps its top bits apart, and most panels must be spared."""
    target, *others = op.targets
    plain = not (others or target.bias or target.weight.scales or op.accumulate)
    large = target.weight.rows >= SHORTLIST_ROWS
    return op.shortlist and plain and large and target.weight.type == TensorType.Q6_K


def _areas(op: ops.Op, threads: int) -> Areas:
    match op:
        case ops.Project() if shortlists(op):
            weight = op.targets[0].weight
            return _staging("input", op.x.rows, [weight]) | {"peaks": op.x.rows * panels(weight) * 4}
        case ops.Project():
            return _staging("input", op.x.rows, [target.weight for target in op.targets])
        case ops.ProjectHeads():
            return _staging("input", op.x.rows * op.heads, [op.weight])
        case ops.GatedProject():
            return _staging("input", op.x.rows, [op.gate, op.up])
        case ops.Experts():
            shared = _bank("shared", op.x.rows * op.shared.parts, op.shared.weights) if op.shared else {}
            return _bank("routed", op.x.rows * op.used, op.routed) | shared
        case ops.Attend():
            rows, wave = attention_split(op)
            return {
                "partials": rows * op.heads * (1 + wave) * (SOFTMAX_HEADER_FLOATS + op.cache.value_dim) * 4
            }
        case Mamba():
            return {"prepared": op.out.rows * prepared_stride(op) * 4}
        case sparse_ops.ChooseBlocks():
            rows = min(op.q.rows, SPARSE_ROWS)
            return {"queries": rows * op.q.width * 4, "scores": rows * op.keys.most_blocks * 4}
        case sparse_ops.SparseAttend():
            states = min(op.q.rows, SPARSE_ROWS) * op.heads * sparse_segments(op)
            return {"partials": states * (SOFTMAX_HEADER_FLOATS + op.cache.head_dim) * 4}
        case ops.Sample():
            return {
                "workspaces": min(threads, op.logits.rows) * 3 * padded_vocabulary(op) * 4,
                "surveys": op.logits.rows * stretches(op) * SURVEY_BYTES,
            }
        case AttendWithin():
            return {"staged": op.block_capacity * BLOCK_ROWS * 3 * op.q.width * 4}
        case _:
            return {}


def lay_out(op: ops.Op, threads: int, start: int = 0) -> tuple[dict[str, int], int]:
    """Where each of the op's areas begins, and where the last one ends."""
    starts = {}
    for name, nbytes in _areas(op, threads).items():
        starts[name] = start
        start += round_up(nbytes, ALIGNMENT)
    return starts, start


def arena_bytes(all_ops: Iterable[ops.Op], threads: int) -> int:
    return max((lay_out(op, threads)[1] for op in all_ops), default=0)

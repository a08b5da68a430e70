"""The text of the GPU kernels' declared.h."""

from __future__ import annotations

from functools import cache

from .. import ops, sparse_ops, stream_ops, table
from . import encoder, shortlist, small_ops, sparse
from .arguments import HIP
from .matmul import (
    heads,
    layout,
    mixed_nvidia,
    operand,
    parts,
    products,
    resident_nvidia,
    routing,
    shapes,
    staged_nvidia,
    streamed_nvidia,
    walked_nvidia,
)
from .mixers import attention, common, delta_net, mamba, segments

# The structs that kernels take. Those that they contain come with them.
STRUCTS = (
    layout.RepackArguments,
    ops.Embed,
    ops.Angles,
    ops.Inject,
    ops.Normalize,
    ops.AddRows,
    ops.CapLogits,
    ops.Convolve,
    ops.Gather,
    ops.Remember,
    ops.PairWithPrevious,
    ops.StoreKv,
    small_ops.SampleArguments,
    small_ops.MtpInputArguments,
    shortlist.DraftArguments,
    attention.AttendArguments,
    attention.MergeArguments,
    delta_net.DeltaArguments,
    mamba.MambaArguments,
    ops.RingConvolve,
    stream_ops.Silu,
    stream_ops.NormalizeStreams,
    stream_ops.MixStreams,
    stream_ops.AddToStreams,
    stream_ops.GateStreams,
    sparse_ops.StoreBlockKeys,
    sparse_ops.StoreSparseKv,
    sparse.ChooseArguments,
    sparse.SparseArguments,
    mixed_nvidia.MixedProduct,
    heads.SpreadArguments,
    parts.FloatInput,
    shapes.Product,
    resident_nvidia.Deal,
    streamed_nvidia.Prefetches,
    staged_nvidia.ArrangeArguments,
    staged_nvidia.TaskList,
    walked_nvidia.WalkPlan,
    products.OperandArguments,
    products.GateArguments,
    products.RescaleArguments,
    *encoder.STRUCTS,
)

CONSTANTS = {
    **ops.CONSTANTS,
    "BLOCK": operand.BLOCK,
    "OPERAND_BLOCK_BYTES": operand.BLOCK_BYTES,
    "BAND_ROWS": layout.BAND_ROWS,
    "MAX_TARGETS": parts.MAX_TARGETS,
    "SLAB_ROWS": shapes.SLAB_ROWS,
    "MAX_SEGMENTS": shapes.MAX_SEGMENTS,
    "TOKEN_STRIDE": shapes.TOKEN_STRIDE,
    "ARRANGE_THREADS": staged_nvidia.ARRANGE_THREADS,
    "ARRANGED_WAVE_COLUMNS": staged_nvidia.ARRANGED_WAVE_COLUMNS,
    "JOIN_THREADS": staged_nvidia.JOIN_THREADS,
    "WALKED_TOKENS": walked_nvidia.WALKED_TOKENS,
    "MOST_WALKED_GROUPS": walked_nvidia.MOST_WALKED_GROUPS,
    "ROW_THREADS": products.ROW_THREADS,
    "GROUP_HEAD": routing.GROUP_HEAD,
    "CHOOSE_THREADS": routing.CHOOSE_THREADS,
    "GROUP_THREADS": routing.GROUP_THREADS,
    "COLUMN_LANES": common.COLUMN_LANES,
    "SOFTMAX_BYTES": segments.SOFTMAX_BYTES,
    "CHUNK": small_ops.CHUNK,
    "SUMMARY_BYTES": small_ops.SUMMARY_BYTES,
    "SUMMARY_THREADS": small_ops.SUMMARY_THREADS,
    "CHOICE_THREADS": small_ops.CHOICE_THREADS,
    "STACK_ROWS": shortlist.STACK_ROWS,
    "WIDE_COLUMNS": shortlist.WIDE_COLUMNS,
    "CLASSES": shortlist.CLASSES,
    "MOST_CLASS_ROWS": shortlist.MOST_CLASS_ROWS,
    "CLASS_PLACES": shortlist.CLASS_PLACES,
    "CANDIDATE_BYTES": shortlist.CANDIDATE_BYTES,
    "ESTIMATE_WAVES": shortlist.ESTIMATE_WAVES,
}


@cache
def header() -> str:
    return '#include "port.h"\n\n' + HIP.header(CONSTANTS, table.RECORDS, STRUCTS)

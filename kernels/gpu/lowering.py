"""Turns a program into launches."""

from __future__ import annotations

from collections.abc import Mapping
from typing import assert_never

from .. import ops, sparse_ops, stream_ops
from ..backend import Program
from ..encoder_ops import EncoderOp
from ..mamba_ops import Mamba
from . import encoder, matmul, mixers, pointwise, shortlist, small_ops, sparse, streams
from .launch import Gpu, Lowering


def lower(gpu: Gpu, program: Program, tuning: Mapping[str, int]) -> Lowering:
    lowering = Lowering(gpu, program, tuning)
    while lowering.index < len(program):
        if not (small_ops.lower_mtp_input(lowering) or shortlist.lower_draft_ending(lowering)):
            _lower_op(lowering, program[lowering.index])
        lowering.begin(lowering.index + 1)
    return lowering


def _lower_op(lowering: Lowering, op: ops.Op) -> None:
    if isinstance(op, EncoderOp):
        encoder.lower_encoder_op(lowering, op)
        return
    match op:
        case ops.Project():
            matmul.lower_project(lowering, op)
        case ops.ProjectHeads():
            matmul.lower_project_heads(lowering, op)
        case ops.GatedProject():
            matmul.lower_gated_project(lowering, op)
        case ops.Experts():
            matmul.lower_experts(lowering, op)
        case ops.Activate():
            matmul.lower_activate(lowering, op)
        case ops.AddRows():
            pointwise.lower_add_rows(lowering, op)
        case ops.CapLogits():
            pointwise.lower_cap_logits(lowering, op)
        case ops.Embed():
            matmul.lower_embed(lowering, op)
        case ops.DeltaNet():
            mixers.lower_delta_net(lowering, op)
        case Mamba():
            mixers.lower_mamba(lowering, op)
        case ops.RingConvolve():
            streams.lower_ring_convolve(lowering, op)
        case (
            stream_ops.Silu()
            | stream_ops.NormalizeStreams()
            | stream_ops.MixStreams()
            | stream_ops.AddToStreams()
            | stream_ops.GateStreams()
        ):
            streams.lower(lowering, op)
        case (
            sparse_ops.StoreBlockKeys()
            | sparse_ops.ChooseBlocks()
            | sparse_ops.StoreSparseKv()
            | sparse_ops.SparseAttend()
        ):
            sparse.lower(lowering, op)
        case ops.StoreKv():
            mixers.lower_store_kv(lowering, op)
        case ops.Attend():
            mixers.lower_attend(lowering, op)
        case ops.Angles():
            small_ops.lower_angles(lowering, op)
        case ops.Inject():
            small_ops.lower_inject(lowering, op)
        case ops.Normalize():
            small_ops.lower_normalize(lowering, op)
        case ops.Remember():
            small_ops.lower_remember(lowering, op)
        case ops.PairWithPrevious():
            small_ops.lower_pair_with_previous(lowering, op)
        case ops.Convolve():
            small_ops.lower_convolve(lowering, op)
        case ops.Gather():
            small_ops.lower_gather(lowering, op)
        case ops.Sample():
            small_ops.lower_sample(lowering, op)
        case _:
            assert_never(op)

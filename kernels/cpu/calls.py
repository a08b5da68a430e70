"""What the C functions are given: an op as ops.py declares it, and for some their working memory."""

from __future__ import annotations

from array import array
from dataclasses import dataclass, field, replace
from typing import Annotated

from .. import encoder_ops, mamba_ops, ops, sparse_ops, stream_ops
from ..memory import Buffer, Matrix, Region, Weight
from ..structs import SPLICED, Dialect, Pointer, address, number, pointer, structure

PANEL = 32
LONG = number("long", "q")

FloatsAt = Annotated[int, Pointer("float")]
BytesAt = Annotated[int, Pointer("uint8_t")]


def panels(matrix: Matrix) -> int:
    return -(-matrix.rows // PANEL)


@dataclass(frozen=True)
class PanelMatrix:
    """A matrix in the panels of c/matrix.h."""

    codec: Annotated[int, Pointer("const struct Codec")]
    data: BytesAt
    codebook: Annotated[int, Pointer("const struct Codebook")]
    scales: FloatsAt  # one for each expert, or null
    rows: int
    columns: int
    panel_bytes: int


@dataclass
class AddressSpace:
    """Where things lie. It owns the arrays that packed arguments point to."""

    starts: dict[Region | Weight, int] = field(default_factory=dict)
    matrices: dict[Matrix, bytes] = field(default_factory=dict)  # each a packed PanelMatrix
    arrays: dict[bytes, array[int]] = field(default_factory=dict)

    def __getitem__(self, key: Region | Weight) -> int:
        return self.starts[key]


def _keep(data: bytes, space: AddressSpace) -> int:
    return space.arrays.setdefault(data, array("q", data)).buffer_info()[0]


_NUMBERS = {int: LONG, float: number("double", "d")}
_BUFFER = structure(
    "Buffer",
    [("start", pointer("uint8_t")), ("stride", LONG), ("width", LONG)],  # in bytes, and in elements
    lambda buffer, memory: (address(buffer, memory), buffer.stride, buffer.width),
)
_PANELS = Dialect(_NUMBERS).type_of(PanelMatrix)
_MATRIX = replace(_PANELS, encode=lambda matrix, space: space.matrices[matrix] if matrix else b"")
C = Dialect({**_NUMBERS, Buffer: _BUFFER, Matrix: _MATRIX}, _keep)


@dataclass(frozen=True)
class Staging:
    """Room for activations in the forms that their matrices read (c/ops/staging.h)."""

    parts: Annotated[int, Pointer("struct Quantized")]  # null unless a quantised matrix reads them
    values: FloatsAt  # null unless a float matrix does
    columns: int


@dataclass(frozen=True)
class ProjectCall:
    op: Annotated[ops.Project, SPLICED]
    staging: Staging
    panels: int  # of all targets together
    peaks: FloatsAt  # for a shortlist: [rows][panels], and then each row's list in its place


@dataclass(frozen=True)
class ProjectHeadsCall:
    op: Annotated[ops.ProjectHeads, SPLICED]
    staging: Staging


@dataclass(frozen=True)
class GatedProjectCall:
    op: Annotated[ops.GatedProject, SPLICED]
    staging: Staging


@dataclass(frozen=True)
class Bank:
    """The routed experts, or the shared one, all of whose parts every row picks."""

    weights: Annotated[ops.SwiGlu, SPLICED]
    experts: int
    used: int
    picks: Annotated[int, Pointer("struct Pick")]  # [rows][used]
    groups: Annotated[int, Pointer("struct Group")]  # as many as picks, at most
    input: Staging
    hidden: Staging
    outputs: FloatsAt  # [staged rows][columns]


@dataclass(frozen=True)
class ExpertsCall:
    op: Annotated[ops.Experts, SPLICED]
    banks: tuple[Bank, ...]


@dataclass(frozen=True)
class AttendCall:
    op: Annotated[ops.Attend, SPLICED]
    split_rows: int  # the most rows that `partials` has room for
    wave: int  # and the most segments of each
    partials: FloatsAt  # [rows][heads][1 + wave] softmax states; the first is the merge so far


@dataclass(frozen=True)
class DeltaNetCall:
    op: Annotated[ops.DeltaNet, SPLICED]
    taps: FloatsAt  # `conv`, as [CONV_TAPS][channels]
    ring_length: int
    log_length: int


@dataclass(frozen=True)
class MambaCall:
    op: Annotated[mamba_ops.Mamba, SPLICED]
    prepared: FloatsAt  # [rows][prepared_stride]
    prepared_stride: int


@dataclass(frozen=True)
class ChooseBlocksCall:
    op: Annotated[sparse_ops.ChooseBlocks, SPLICED]
    queries: FloatsAt  # [SPARSE_ROWS][q's width], as they meet the keys
    scores: FloatsAt  # [SPARSE_ROWS][most_blocks]
    most_blocks: int


@dataclass(frozen=True)
class SparseAttendCall:
    op: Annotated[sparse_ops.SparseAttend, SPLICED]
    partials: FloatsAt  # [SPARSE_ROWS][heads][segments] softmax states
    segments: int


@dataclass(frozen=True)
class SampleCall:
    op: Annotated[ops.Sample, SPLICED]
    workspaces: FloatsAt  # three padded rows of logits for each thread, or each sample if those are fewer
    padded_width: int
    surveys: Annotated[int, Pointer("struct Survey")]  # [samples][stretches]
    stretches: int


@dataclass(frozen=True)
class AttendWithinCall:
    op: Annotated[encoder_ops.AttendWithin, SPLICED]
    staged: FloatsAt  # [heads][blocks] of queries, keys and values


@dataclass(frozen=True)
class Repack:
    """Whole panels' worth of the file's rows, or those up to the end of an expert."""

    matrix: PanelMatrix
    expert: int
    first_row: int
    rows: int
    file_rows: BytesAt


@dataclass(frozen=True)
class ReadThrough:
    start: BytesAt
    pieces: int
    piece_bytes: int
    sums: FloatsAt  # for each piece, so that the reads cannot be left out


# `op_NAME` takes the struct. An op that needs no working memory is its own call.
FUNCTIONS: dict[str, type] = {
    "embed": ops.Embed,
    "angles": ops.Angles,
    "inject": ops.Inject,
    "normalize": ops.Normalize,
    "add_rows": ops.AddRows,
    "activate": ops.Activate,
    "cap_logits": ops.CapLogits,
    "project": ProjectCall,
    "project_heads": ProjectHeadsCall,
    "gated_project": GatedProjectCall,
    "experts": ExpertsCall,
    "store_kv": ops.StoreKv,
    "attend": AttendCall,
    "delta_net": DeltaNetCall,
    "mamba": MambaCall,
    "ring_convolve": ops.RingConvolve,
    "silu": stream_ops.Silu,
    "normalize_streams": stream_ops.NormalizeStreams,
    "mix_streams": stream_ops.MixStreams,
    "add_to_streams": stream_ops.AddToStreams,
    "gate_streams": stream_ops.GateStreams,
    "store_block_keys": sparse_ops.StoreBlockKeys,
    "choose_blocks": ChooseBlocksCall,
    "store_sparse_kv": sparse_ops.StoreSparseKv,
    "sparse_attend": SparseAttendCall,
    "remember": ops.Remember,
    "pair_with_previous": ops.PairWithPrevious,
    "convolve": ops.Convolve,
    "gather": ops.Gather,
    "sample": SampleCall,
    "read_patches": encoder_ops.ReadPatches,
    "add_from_table": encoder_ops.AddFromTable,
    "layer_norm": encoder_ops.LayerNorm,
    "gelu": encoder_ops.Gelu,
    "clamp": encoder_ops.Clamp,
    "pool_rows": encoder_ops.PoolRows,
    "average_rows": encoder_ops.AverageRows,
    "attend_within": AttendWithinCall,
    "repack": Repack,
    "read_through": ReadThrough,
}

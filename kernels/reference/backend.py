"""The reference ops behind the Backend protocol."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .. import mamba_ops, ops, sparse_ops, stream_ops
from ..backend import DeviceMemory, KernelCall, Plan, Program, StagingBlock
from ..memory import Buffer, Matrix, Region, Weight
from ..staging import HostStaging
from . import attention, dense, encoder, mamba, recurrent, sampling, sparse, streams
from .host import Array, Host

_RUN: dict[type, Callable[[Host, Any], None]] = {
    ops.Embed: dense.embed,
    ops.Angles: dense.angles,
    ops.Inject: dense.inject,
    ops.Normalize: dense.normalize,
    ops.AddRows: dense.add_rows,
    ops.Activate: dense.activate,
    ops.CapLogits: dense.cap_logits,
    ops.Project: dense.project,
    ops.ProjectHeads: dense.project_heads,
    ops.GatedProject: dense.gated_project,
    ops.Experts: dense.experts,
    ops.Convolve: dense.convolve,
    ops.Gather: dense.gather,
    ops.StoreKv: attention.store_kv,
    ops.Attend: attention.attend,
    ops.DeltaNet: recurrent.delta_net,
    mamba_ops.Mamba: mamba.mamba,
    ops.RingConvolve: recurrent.ring_convolve,
    stream_ops.Silu: streams.apply_silu,
    stream_ops.NormalizeStreams: streams.normalize,
    stream_ops.MixStreams: streams.mix,
    stream_ops.AddToStreams: streams.add,
    stream_ops.GateStreams: streams.gate,
    sparse_ops.StoreBlockKeys: sparse.store_block_keys,
    sparse_ops.ChooseBlocks: sparse.choose_blocks,
    sparse_ops.StoreSparseKv: sparse.store_kv,
    sparse_ops.SparseAttend: sparse.attend,
    ops.Remember: recurrent.remember,
    ops.PairWithPrevious: recurrent.pair_with_previous,
    ops.Sample: sampling.sample,
    **encoder.RUN,
}


class ReferencePlan:
    arithmetic = "float64"

    def __init__(self, host: Host, program: Program) -> None:
        self._host, self._program = host, program
        self.calls = [KernelCall(type(op).__name__, "numpy") for op in program]

    def profile(self) -> list[float]:
        seconds = []
        for op in self._program:
            began = time.perf_counter()
            with np.errstate(invalid="ignore"):
                _RUN[type(op)](self._host, op)
            seconds.append(time.perf_counter() - began)
        return seconds

    def run(self) -> None:
        self.profile()

    run_direct = run


class ReferenceBackend:
    kind = "reference"
    description = identity = layout = "NumPy in float64"

    def __init__(self, int8_products: bool = True) -> None:
        """Without `int8_products`, no product's inputs are rounded at all."""
        self.int8_products = int8_products
        self._host = Host(int8_products)

    def memory(self) -> DeviceMemory:
        return DeviceMemory(2**31, 2**31, shared_with_host=False)

    def weight_bytes(self, weight: Weight) -> int:
        return 4 * weight.experts * weight.rows * weight.columns if isinstance(weight, Matrix) else 0

    def scratch_bytes(self, programs: Sequence[Program]) -> int:
        return 0

    def allocate(self, regions: Sequence[Region]) -> None:
        for region in regions:
            self._host.regions[region] = np.zeros(region.nbytes, np.uint8)

    def load(self, weights: Sequence[Weight], progress: Callable[[int], None] = lambda _: None) -> None:
        for weight in weights:
            if isinstance(weight, Matrix):
                self._host.load(weight)
                progress(weight.nbytes)

    def compile(self, programs: Sequence[Program]) -> list[Plan]:
        return [ReferencePlan(self._host, program) for program in programs]

    def _bytes(self, buffer: Buffer) -> Array:
        assert buffer.contiguous
        return self._host.regions[buffer.region][buffer.offset :][: buffer.rows * buffer.row_nbytes]

    def write(self, buffer: Buffer, data: Array) -> None:
        self._bytes(buffer)[: data.nbytes] = np.frombuffer(data.tobytes(), np.uint8)

    def fetch(self, buffer: Buffer) -> Callable[[], Array]:
        values = self._host.view(buffer).copy()
        return lambda: values

    def copy(self, destination: Buffer, source: Buffer) -> None:
        self._bytes(destination)[:] = self._bytes(source)

    def staging(self, nbytes: int) -> StagingBlock:
        return HostStaging(nbytes, self._bytes)

    def read_bandwidth(self) -> float:
        data = np.ones(2**24, np.int64)
        began = time.perf_counter()
        data.sum()
        return data.nbytes / (time.perf_counter() - began)

    def close(self) -> None:
        self._host = Host(self.int8_products)

"""Launches for StoreKv and Attend."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Annotated

from ...arithmetic import log
from ...memory import ceil_div
from ...ops import Attend, StoreKv
from ...structs import SPLICED
from ...table import PAGE_TOKENS
from ..launch import WAVE, Gpu, Kernel, Launch, Lowering
from ..matmul.operand import Operand, operand_for_next
from . import hopper
from .segments import FIRST_PAGES, SPLIT_ROWS, Partials, partials, top_level

TILE = 16
FEW_ROWS = 8  # a bucket this small mostly holds one sequence
_LN_2 = log(2)


@dataclass(frozen=True)
class QueryBatch:
    """The queries that a workgroup takes, all of which share each read of the cache."""

    queries: int
    spread: int  # the workgroups for each unit that split sequences are dealt to
    crews: hopper.Crews | None = None


@dataclass(frozen=True)
class AttendArguments:
    op: Annotated[Attend, SPLICED]
    store: StoreKv | None  # the op before it, if this kernel does that too
    partials: Partials
    head_stride: int  # in `q`
    log2_scale: float  # from a dot product to a power of two
    split_tasks: int  # about how many the split sequences are cut into


@dataclass(frozen=True)
class MergeArguments:
    op: Annotated[Attend, SPLICED]
    partials: Partials
    operand: Operand


def lower_store_kv(lowering: Lowering, op: StoreKv) -> None:
    after = lowering.following
    if isinstance(after, Attend) and _pairs_with(op, after):
        lowering.handoffs["store", lowering.index + 1] = op
    else:
        lowering.emit(_store(op))


def lower_attend(lowering: Lowering, op: Attend) -> None:
    cache, count = op.cache, op.out.rows
    choice = f"attend {op.heads}/{cache.heads}x{cache.head_dim} {cache.key_type} {cache.value_type} {count}"
    choice += f" window {op.window}" * bool(op.window)
    shapes = _crews if hopper.fits(lowering.gpu, cache) else _batches
    batch = lowering.choose(choice, shapes(lowering.gpu, op))
    store: StoreKv | None = lowering.handoffs.pop(("store", lowering.index), None)
    # With one batch for each sequence, a page has one reader, which can store the new rows itself.
    if store and count * _group(op) > batch.queries:
        lowering.emit(replace(_store(store), choice=choice))
        store = None
    places = partials(lowering, op)
    lowering.emit(replace(_attend(lowering.gpu, op, batch, store, places), choice=choice))
    lowering.emit(_merge(lowering, op, places))


def _pairs_with(store: StoreKv, op: Attend) -> bool:
    return (store.table, store.cache, _head_macros(store)) == (op.table, op.cache, _head_macros(op))


def _group(op: Attend) -> int:
    return op.heads // op.cache.heads


def _store(op: StoreKv) -> Launch:
    kernel = Kernel.of("mixers/store_kv.hip", "store_kv", **_head_macros(op), **_store_macros(op))
    return Launch(kernel, (op.cache.heads, op.k.rows, 1), 2 * WAVE, (op,))


def _attend(gpu: Gpu, op: Attend, batch: QueryBatch, store: StoreKv | None, places: Partials) -> Launch:
    cache, count, dim = op.cache, op.out.rows, op.cache.head_dim
    if batch.crews:
        source, shape = "mixers/hopper/attend.hip", batch.crews.macros(gpu, cache)
    else:
        source = "mixers/attend.hip"
        shape = {
            "BLOCK_THREADS": _threads(dim),
            "RESIDENT": _resident(batch.queries, dim),
            "SHARED_BYTES": _shared_bytes(gpu, op, batch.queries),
        }
    threads, shared_bytes = shape["BLOCK_THREADS"], shape["SHARED_BYTES"]
    macros = _head_macros(op) | _store_macros(store) | _segment_macros(op) | shape
    kernel = Kernel.of(source, "attend", **macros, GROUP=_group(op), QUERIES=batch.queries)
    tasks = max(gpu.units * batch.spread // cache.heads, 1)
    most_batches = count * _group(op) // batch.queries + min(op.table.sequences.rows, count)
    arguments = AttendArguments(
        op,
        store=store,
        partials=places,
        head_stride=op.q.width // op.heads,
        log2_scale=op.score_scale / _LN_2,
        split_tasks=tasks,
    )
    grid = (cache.heads, tasks + most_batches, 1)
    # Long tasks that start early crowd onto the units that fall free first.
    return Launch(kernel, grid, threads, (arguments,), shared_bytes, early=count <= SPLIT_ROWS)


def _crews(gpu: Gpu, op: Attend) -> list[QueryBatch]:
    """As `_batches`, for wgmma."""
    count = op.out.rows
    shapes = hopper.shapes(op.cache, prefill=count > SPLIT_ROWS)
    if count > SPLIT_ROWS:  # the smallest whose tasks all have a unit of their own
        enough = [each for each in shapes if count * op.heads <= each.queries * gpu.units]
    else:
        enough = [each for each in shapes if each.queries >= _usual_queries(op)]
    best = enough[0] if enough else shapes[-1]
    others = [each for each in shapes if each.queries < count * _group(op) + hopper.SIDE]
    usual = [QueryBatch(each.queries, each.resident, each) for each in (best, *others)]
    spreads = (1, 2, 4) if count <= SPLIT_ROWS else ()
    return list(dict.fromkeys([*usual, *(replace(usual[0], spread=spread) for spread in spreads)]))


def _usual_queries(op: Attend) -> int:
    """Of one sequence in a small bucket, whose rows are mostly a token and three drafts."""
    return _group(op) * (op.out.rows if op.out.rows <= FEW_ROWS else 4)


def _batches(gpu: Gpu, op: Attend) -> list[QueryBatch]:
    """The shapes that fit, with the usual best for this bucket first."""
    count, group, dim = op.out.rows, _group(op), op.cache.head_dim
    sizes = [16, 32]
    if gpu.vendor == "nvidia":  # on AMD, more would leave room for too few workgroups
        larger = (48, 64) if dim > 256 else (64,)
        sizes += [size for size in larger if _shared_bytes(gpu, op, size) <= gpu.shared_bytes]
    if count > SPLIT_ROWS:  # small batches run more quickly, so long as all of them fit at once
        best = TILE if count * op.heads <= TILE * _resident(TILE, dim) * gpu.units else sizes[-1]
    else:
        best = min(sizes, key=lambda size: ceil_div(_usual_queries(op), size))
    others = [size for size in sizes if size != best and size < count * group + TILE]
    usual = [QueryBatch(size, _resident(size, dim)) for size in (best, *others)]
    spreads = (1, 2, 4) if count <= SPLIT_ROWS else ()
    return list(dict.fromkeys([*usual, *(QueryBatch(best, spread) for spread in spreads)]))


def _resident(queries: int, dim: int) -> int:
    """The workgroups that fit on a unit at once."""
    return 1 if queries > 32 or dim > 256 else 2


def _threads(dim: int) -> int:
    """Part of the arithmetic: in the larger workgroups, two waves share each score."""
    return 256 if dim >= 128 else 128


def _shared_bytes(gpu: Gpu, op: Attend, queries: int) -> int:
    """The size of `Shared` in phases.h."""
    cache = op.cache
    page = (cache.keys.width + (0 if cache.latent else cache.values.width)) // cache.heads
    staged, padding = (32, 4) if gpu.vendor == "amd" else (page, 16)
    halves = cache.head_dim + PAGE_TOKENS
    floats = _threads(cache.head_dim) // 128 * (PAGE_TOKENS + padding) + 8 + bool(op.images)
    return staged + queries * (2 * halves + 4 * floats)


def _merge(lowering: Lowering, op: Attend, places: Partials) -> Launch:
    dim, count = op.cache.value_dim, op.out.rows
    # Few rows have long folds, whose loads want many units. Many rows want light threads.
    threads, batch, turns = (WAVE, 16, 4) if count <= FEW_ROWS else (128, 8, 1)
    macros = {"DIM": dim, "BLOCK_THREADS": threads * turns, "BATCH": batch, "FOLD_WAVES": turns}
    macros |= {"SINKS": int(op.sinks is not None), **_segment_macros(op)}
    macros["PAIRS_APART"] = int(op.cache.latent > 0 and hopper.fits(lowering.gpu, op.cache))
    arguments = (MergeArguments(op, places, operand_for_next(lowering, op.out)),)
    grid = (ceil_div(op.out.width, 4 * threads), count, 1)
    return Launch(
        Kernel.of("mixers/merge.hip", "merge_attention", **macros), grid, threads * turns, arguments
    )


def _segment_macros(op: Attend) -> dict[str, int]:
    mask = {"WINDOW": op.window, "CAUSAL": int(op.causal), "IMAGES": int(bool(op.images))}
    return mask | {"FIRST_PAGES": FIRST_PAGES, "TOP_LEVEL": top_level(op.window)}


def _store_macros(op: StoreKv | None) -> dict[str, int]:
    return {"VALUES_NORMED": int(bool(op and op.value_eps))}


def _head_macros(op: StoreKv | Attend) -> dict[str, int]:
    return {
        "DIM": op.cache.head_dim,
        **({"VALUE_DIM": op.cache.latent} if op.cache.latent else {}),
        "NORMED": int(op.norm is not None),
        "ROTATED": op.rope.angles.width if op.rope else 0,
        "ADJACENT_PAIRS": int(bool(op.rope and op.rope.adjacent_pairs)),
        "KEYS_Q8": int(op.cache.key_type == "q8_0"),
        "VALUES_Q8": int(op.cache.value_type == "q8_0"),
    }

"""A device's layers and logits against the CPU's."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import closing

import numpy as np
from numpy.typing import NDArray

from ...kernels import ops
from ...kernels.backend import Backend
from ...kernels.checks.check import relative_error
from ...kernels.checks.rig import Rig
from ...kernels.memory import I32, Buffer, Matrix
from ...kernels.table import PAGE_TOKENS, HostTable, StepTable
from ..cache.pool import Pools
from ..models.model import Model
from ..models.workspace import Capacity, Pass, Workspace
from ..options import EngineOptions
from .finding import Finding

OpenBackend = Callable[[], Backend]

LAYER_ROWS = 32
# Two right kernels differ by about 1e-3 before activations are rounded to int8, and 5e-3 after.
LAYER_TOLERANCE = 0.02
MEAN_KL, WORST_KL, TOP_AGREEMENT = 0.01, 0.2, 0.95

PASSAGE = """\
The lighthouse keeper wrote in her log every evening, though little ever happened on the island. She noted
the wind, the ships that passed and the oil that the lamp had burned. In March a storm took the roof off the
boathouse, and she spent nine days mending it with planks that the sea had brought. When the supply boat came
at last, its captain asked whether she had been lonely. She thought about the question for some time.

To find the median of a list, sort it and take the middle value:

def median(values):
    ordered = sorted(values)
    middle = len(ordered) // 2
    if len(ordered) % 2:
        return ordered[middle]
    return (ordered[middle - 1] + ordered[middle]) / 2

Water boils at 100 degrees Celsius at sea level, but at a lower temperature on a mountain, where the air is
thinner. That is why rice takes longer to cook in La Paz than it does in Lisbon.
"""
PASSAGE_TOKENS = 256


def _halves(model: Model, options: EngineOptions, index: int) -> tuple[Pass, dict[str, list[ops.Op]]]:
    """A layer's mixer and its feed-forward part, over one fresh sequence."""
    capacity = Capacity(LAYER_ROWS, PAGE_TOKENS, 1, options.key_type, options.value_type)
    whole = Buffer.new("table", 1, StepTable.size(LAYER_ROWS, 1, 1, 1), I32)
    table = StepTable.within(whole, LAYER_ROWS, 1, 1)
    sizes = Pools.measuring()
    model.layer(Pass(Workspace(capacity, sizes), table), index)
    run = Pass(Workspace(capacity, Pools.of(1, sizes.pages.claimed, 1, sizes.slots.claimed)), table)
    return run, model.layer(run, index)


def layer_programs(model: Model, options: EngineOptions) -> list[list[ops.Op]]:
    layers = range(model.config.layers + bool(model.mtp_head))
    return [half for index in layers for half in _halves(model, options, index)[1].values()]


def _kind(halves: list[list[ops.Op]]) -> tuple[object, ...]:
    """Layers of one kind run the same kernels."""
    layer = [op for half in halves for op in half]
    matrices = [weight for weight in ops.weights_of(layer) if isinstance(weight, Matrix)]
    attention = [op for op in layer if isinstance(op, ops.Attend)]
    heads = [(op.heads, op.cache.heads, op.window, op.rope and op.rope.angles.width) for op in attention]
    return *map(type, layer), *heads, *((matrix.type, matrix.rows, matrix.columns) for matrix in matrices)


def check_layers(
    model: Model, options: EngineOptions, device: OpenBackend, cpu: OpenBackend, every: bool = True
) -> Finding:
    """Both sides get the CPU's input to each half of every layer, or of the first layer of each kind.

    Only one layer is loaded at a time.
    """
    rng, table = np.random.default_rng(0), model.ngram_table
    ends, width = model.config.ends, model.config.width
    x = rng.standard_normal((LAYER_ROWS, ends.residual(Pass.measuring(), width).width), np.float32)
    errors, kinds, count = {}, set(), model.config.layers + bool(model.mtp_head)
    for index in range(count):
        run, named = _halves(model, options, index)
        halves = list(named.values())
        if _kind(halves) in kinds and not every:
            continue
        kinds.add(_kind(halves))
        host, buffer = HostTable(run.table), ends.residual(run, width)
        host.counts[0], host.sequences[0] = (LAYER_ROWS, 1, 0, 0), (0, LAYER_ROWS, 0, 0, 0, 0, 0, 0)
        host.rows["position"] = np.arange(LAYER_ROWS)
        sides: dict[Buffer, NDArray[np.floating]] = {
            side: rng.standard_normal((LAYER_ROWS, side.width)) for side in ends.side_inputs(run)
        }
        if table and table.layer == index:
            sides[table.input(run.workspace)] = table.values(table.rows(range(LAYER_ROWS), 0, LAYER_ROWS))
        with closing(device()) as tested, closing(cpu()) as trusted:
            rigs = Rig(tested), Rig(trusted)
            for part, *plans in zip(named, *(rig.compile(halves) for rig in rigs), strict=True):
                outputs = []
                for rig, plan in zip(rigs, plans, strict=True):
                    rig.backend.write(run.table.whole, host.used(1))
                    for written, values in (sides | {buffer: x}).items():
                        rig.write(written, values)
                    plan.run()
                    outputs.append(rig.read(buffer))
                errors[f"layer {index}'s {part}"] = relative_error(outputs[0] - x, outputs[1] - x)
                x = outputs[1]
    worst = max(errors, key=lambda name: np.nan_to_num(errors[name], nan=np.inf))
    layers = f"{count} layers" if every else f"{len(kinds)} of {count} layers, one of each kind"
    detail = f"{layers}; the largest error is {errors[worst]:.1e}, in {worst}"
    return Finding.judged("each layer against the CPU", errors[worst] <= LAYER_TOLERANCE, detail)


def check_divergence(logits: NDArray[np.float32], cpu_logits: NDArray[np.float32], judge: bool) -> Finding:
    def logprobs(row: NDArray[np.float32]) -> NDArray[np.float64]:
        shifted = row.astype(np.float64) - row.max()
        return np.asarray(shifted - np.log(np.exp(shifted).sum()))

    pairs = zip(map(logprobs, cpu_logits), map(logprobs, logits), strict=True)
    divergences = [np.exp(trusted) @ (trusted - tested) for trusted, tested in pairs]
    mean, worst = np.mean(divergences), np.percentile(divergences, 99)
    agreement = np.mean(logits.argmax(1) == cpu_logits.argmax(1))
    name = "whole model against the CPU"
    detail = (
        f"{len(logits)} positions; mean KL {mean:.2g}, 99th percentile {worst:.2g}, top-1 {agreement:.1%}"
    )
    if not judge:
        return Finding(name, "measured", detail)
    return Finding.judged(
        name, bool(mean <= MEAN_KL and worst <= WORST_KL and agreement >= TOP_AGREEMENT), detail
    )

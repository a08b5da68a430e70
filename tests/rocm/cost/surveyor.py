"""Surveys the launches of programs, each distinct one once."""

from dataclasses import dataclass, fields, is_dataclass, replace

import numpy as np

from samebit.kernels import ops
from samebit.kernels.gpu.launch import Launch, scratch_sizes
from samebit.kernels.gpu.lowering import lower
from samebit.kernels.gpu.matmul.routing import GROUP_HEAD
from samebit.kernels.gpu.matmul.shapes import Product
from samebit.kernels.gpu.matmul.staged_amd import TILE_TOKENS
from samebit.kernels.memory import Buffer, Matrix, Vector
from samebit.kernels.table import StepTable
from tests.rocm.cost.constants import CHIP
from tests.rocm.cost.device import GPU
from tests.rocm.cost.timing import Survey

# The expert of rank r is wanted in proportion to r to the power of minus this. Skewed is Zipf's law.
ROUTINGS = {"even": 0, "skewed": 1}
# What these write decides what later launches do, so they also run in full.
STEERING = ("matmul/routing.hip", "sampler/sampler.hip")


@dataclass(frozen=True)
class Surveyed:
    launch: Launch
    survey: Survey
    times: float = 1


def router_scores(rows, experts, routing):
    """Each row's best are a draw without replacement, by the experts' popularity."""
    random = np.random.default_rng(0)
    popularity = -ROUTINGS[routing] * np.log(1 + random.permutation(experts))
    return (popularity + random.gumbel(size=(rows, experts))).astype(np.float32)


def _form(value, table, routing):
    """All of an argument that bears on its launch's cost, which leaves out where things lie."""
    if isinstance(value, Buffer):
        return value.rows, value.width, value.stride
    if isinstance(value, Matrix):
        return value.type, value.rows, value.columns, value.experts, value.experts > 1 and routing
    if isinstance(value, Vector):
        return value.values.shape
    if isinstance(value, StepTable):
        return table
    if is_dataclass(value):
        value = tuple(getattr(value, field.name) for field in fields(value))
    return tuple(_form(part, table, routing) for part in value) if isinstance(value, tuple) else value


def _tiles_of_workgroups(device, launch):
    """For a product of experts, which skips empty tiles: how many each workgroup multiplies."""
    product, macros = launch.arguments[0], dict(launch.kernel.defines)
    if not isinstance(product, Product) or not product.batch.groups or macros["TOKENS"] <= TILE_TOKENS:
        return None
    (width, height, depth), size = launch.grid, GROUP_HEAD + product.batch.capacity
    counts = device.read(replace(product.batch.groups, rows=1), np.int32)[: depth * size].reshape(
        depth, size
    )[:, 1]
    tokens = np.clip(counts[:, None, None] - macros["TOKENS"] * np.arange(width), 0, macros["TOKENS"])
    return np.broadcast_to(-(-tokens // TILE_TOKENS), (depth, height, width))


class Surveyor:
    def __init__(self, device, choice=0, only=""):
        """Takes that `choice` of launch shape where there is one, and just the kernels that `only` names."""
        self._device, self._choice, self._only = device, choice, only.lower().split()
        self._known = {}

    def lowered(self, program):
        default = lower(GPU, program, {})
        return (
            lower(GPU, program, dict.fromkeys(default.candidates, self._choice)) if self._choice else default
        )

    def survey(self, program, host, routing="even", states=()):
        """`host` is the step's table, and `states` the regions of pages and slots."""
        device, lowering = self._device, self.lowered(program)
        device.clear(scratch_sizes([lowering]), states, lowering.derived)
        device.write(host.table.whole, host.words)
        for scores in {op.scores for op in program if isinstance(op, ops.Experts)}:
            device.write(scores, router_scores(scores.rows, scores.width, routing))
        launches, table, counts = lowering.launches, host.words.tobytes(), host.counts.tobytes()
        wanted = [all(word in launch.kernel.label.lower() for word in self._only) for launch in launches]
        device.compile([launch.kernel for launch, keep in zip(launches, wanted, strict=True) if keep])

        found, steering, warm = [], {}, True
        for launch, keep, keep_next in zip(launches, wanted, [*wanted[1:], False], strict=True):
            shape = launch.kernel, launch.grid, launch.threads, launch.shared_bytes
            form = shape, counts, _form(launch.arguments, table, routing)
            if launch.kernel.source in STEERING or "CHOOSING_ROWS" in dict(launch.kernel.defines):
                steering.setdefault(form, launch)
            if not keep and not keep_next:
                continue
            if (form, warm) not in self._known:
                for earlier in filter(None, steering.values()):
                    device.run(earlier)
                steering = dict.fromkeys(steering)
                self._known[form, warm] = device.survey(launch, warm, _tiles_of_workgroups(device, launch))
            survey = self._known[form, warm]
            found += [Surveyed(launch, survey)] * keep
            warm = survey.touched_bytes <= CHIP["last_cache_bytes"]
        return found

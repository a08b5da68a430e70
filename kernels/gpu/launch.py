"""What ops become on a GPU: launches of compiled kernels. Making them needs no device."""

from __future__ import annotations

from collections import deque
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, lru_cache
from typing import Any, ClassVar, Literal, Protocol, TypeVar

from ..backend import Program
from ..memory import ALIGNMENT, U8, Buffer, Region, Weight, round_up
from ..ops import Op

_Shape = TypeVar("_Shape")

WAVE = 32  # lanes, on every target
RESERVED_SHARED_BYTES = 1024  # NVIDIA's own, for each workgroup. A cubin counts it, but the limit does not

# Each stands for one allocation of the backend's, which all programs share.
SCRATCH = Region("scratch", 0)
OPERANDS = Region("even operands", 0), Region("odd operands", 0)
HELD_OPERAND = Region("held operand", 0)


@dataclass(frozen=True)
class Gpu:
    vendor: Literal["amd", "nvidia"]
    arch: str  # gfx1151, sm_90
    units: int  # compute units or multiprocessors
    shared_bytes: int  # the most that one workgroup may have
    matching_dots: bool = False  # whether its dot instructions add as its matrix instruction does


@dataclass(frozen=True)
class Kernel:
    """An entry point of a file in `hip/`, compiled with these macros. Equal builds are shared."""

    source: str
    entry: str
    defines: tuple[tuple[str, int | str], ...] = ()

    @staticmethod
    def of(source: str, entry: str, **defines: int | str) -> Kernel:
        return _kernel(source, entry, **defines)

    def with_options(self, **options: int | str) -> Kernel:
        """For macros that the source gives a default: zeros and empty values are left to it."""
        return _with_options(self, **options) if any(options.values()) else self

    @property
    def macros(self) -> str:
        """For people: long values are cut short."""
        return " ".join(f"{name}={value!s:.24}" for name, value in self.defines)

    @property
    def label(self) -> str:
        return f"{self.entry} {self.macros}".strip()


# Layers repeat, so a start asks for each of these thousands of times.
@lru_cache(maxsize=None, typed=True)
def _kernel(source: str, entry: str, **defines: int | str) -> Kernel:
    return Kernel(source, entry, tuple(sorted(defines.items())))


@cache
def _with_options(kernel: Kernel, **options: int | str) -> Kernel:
    chosen = {name: int(value) if value is True else value for name, value in options.items() if value}
    return Kernel.of(kernel.source, kernel.entry, **dict(kernel.defines), **chosen)


@cache
def _bytes_in(region: Region, offset: int, nbytes: int) -> Buffer:
    return Buffer(region, offset, 1, nbytes, nbytes, U8)


class Declared(Protocol):
    """A dataclass, which is passed as the struct that header.py makes of it."""

    __dataclass_fields__: ClassVar[dict[str, Any]]


# A buffer or a weight on its own is passed as an address, and None as a null one.
Argument = Declared | Buffer | Weight | int | float | None


@dataclass(frozen=True)
class Launch:
    """Every kernel calls `await_inputs()` (port.h) before it touches anything but weights."""

    kernel: Kernel
    grid: tuple[int, int, int]
    threads: int
    arguments: tuple[Argument, ...]
    shared_bytes: int = 0  # dynamic, beyond what the kernel declares
    nbytes: int = 0  # for profiles, as in KernelCall
    operations: int = 0
    choice: str | None = None  # the key of the `Lowering.choose` that shaped it
    early: bool = True  # may start, up to its `await_inputs()`, before the launch ahead of it ends

    def noted(self, choice: str | None, nbytes: int, operations: int) -> Launch:
        """As `replace` would give it, which is too slow for every launch of a start."""
        shape = self.kernel, self.grid, self.threads, self.arguments, self.shared_bytes
        return Launch(*shape, nbytes, operations, choice, self.early)


@dataclass(frozen=True)
class Derivation:
    """How a region that programs keep is made from weights, and later fitted to the use that it has had."""

    making: tuple[Launch, ...]
    refining: tuple[Launch, ...]


@dataclass
class Area:
    """Hands out memory with undefined contents. All who ask by one name share it."""

    region: Region
    peak_bytes: int = 0
    _used_bytes: int = 0
    _held: dict[str, Buffer] = field(default_factory=dict)

    def take(self, name: str, nbytes: int) -> Buffer:
        held = self._held.get(name)
        if held is None or held.width < nbytes:
            held = self._held[name] = _bytes_in(self.region, self._used_bytes, nbytes)
            self._used_bytes += round_up(nbytes, ALIGNMENT)
            self.peak_bytes = max(self.peak_bytes, self._used_bytes)
        return held

    def release(self) -> None:
        self._held.clear()
        self._used_bytes = 0


@dataclass
class Lowering:
    """The state of turning one program into launches, op by op."""

    gpu: Gpu
    program: Program
    tuning: Mapping[str, int] = field(default_factory=dict)
    index: int = 0  # of the op in hand
    launches: list[Launch] = field(default_factory=list)
    candidates: dict[str, int] = field(default_factory=dict)  # how many each choice had
    handoffs: dict[Hashable, Any] = field(default_factory=dict)  # what an op leaves for later ones
    derived: dict[Region, Derivation] = field(default_factory=dict)
    scratch: Area = field(default_factory=lambda: Area(SCRATCH))  # the next op overwrites it
    operands: deque[Area] = field(default_factory=lambda: deque(map(Area, OPERANDS)))
    held_operand: Area = field(default_factory=lambda: Area(HELD_OPERAND))  # outlasts the two above

    def begin(self, index: int) -> None:
        self.index = index
        self.scratch.release()

    def next_operand_area(self) -> Area:
        """Two take turns, so that an op can read its input while it writes a later op's."""
        self.operands.rotate()
        self.operands[0].release()
        return self.operands[0]

    @property
    def following(self) -> Op | None:
        return self.program[self.index + 1] if self.index + 1 < len(self.program) else None

    @property
    def every_launch(self) -> list[Launch]:
        """With those that make what the others read."""
        return [*(launch for each in self.derived.values() for launch in each.making), *self.launches]

    def emit(self, launch: Launch) -> None:
        self.launches.append(launch)

    def choose(self, key: str, shapes: Sequence[_Shape]) -> _Shape:
        """One of several launch shapes that give equal bits: the tuned one, or else the first."""
        self.candidates[key] = len(shapes)
        choice = self.tuning.get(key, 0)
        return shapes[choice if 0 <= choice < len(shapes) else 0]


def scratch_sizes(lowerings: Sequence[Lowering]) -> dict[Region, int]:
    """The allocations that let any of these run."""
    sizes: dict[Region, int] = {}
    for lowering in lowerings:
        for area in (lowering.scratch, *lowering.operands, lowering.held_operand):
            sizes[area.region] = max(sizes.get(area.region, 0), area.peak_bytes)
        sizes.update({region: region.nbytes for region in lowering.derived})
    return sizes

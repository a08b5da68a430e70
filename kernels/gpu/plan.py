"""A program's launches, bound to addresses and captured as a graph."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

from ..backend import KernelCall
from .device import Device
from .launch import Derivation, Launch
from .probes import seconds_of_each

REFINING_RATIO = 8  # a region is refined after this many uses, and whenever they have grown as many times


class DerivedRegion:
    def __init__(self, device: Device, derivation: Derivation) -> None:
        self._making, self._refining = device.bind(derivation.making), device.bind(derivation.refining)
        self._uses, self._due = 0, REFINING_RATIO
        self._making.run()

    def count_use(self) -> None:
        self._uses += 1
        if self._uses == self._due:
            self._due *= REFINING_RATIO
            self._refining.run()


class GpuPlan:
    def __init__(
        self,
        device: Device,
        launches: Sequence[Launch],
        arithmetic: str,
        graphs: bool,
        derived: Sequence[DerivedRegion],
    ) -> None:
        self.arithmetic = arithmetic
        self._device, self._derived = device, derived
        self._bound = device.bind(launches)
        self._graph = device.driver.capture(self._bound.calls, device.owner) if graphs and launches else None
        self._figures = [(launch.kernel, launch.nbytes, launch.operations) for launch in launches]

    @cached_property
    def calls(self) -> list[KernelCall]:
        return [
            KernelCall(
                kernel.entry, f"{call.grid} x {call.threads} {kernel.macros}".strip(), nbytes, operations
            )
            for call, (kernel, nbytes, operations) in zip(self._bound.calls, self._figures, strict=True)
        ]

    def run(self) -> None:
        if self._graph is None:
            self._bound.run()
        else:
            self._device.driver.replay(self._graph)
        self._count_uses()

    def run_direct(self) -> None:
        self._bound.run()
        self._count_uses()

    def _count_uses(self) -> None:
        for region in self._derived:
            region.count_use()

    def profile(self) -> list[float]:
        return seconds_of_each(self._device, self._bound.calls)

"""Tests and measurements of the device itself."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from itertools import pairwise

import numpy as np

from ..memory import I32, U8, Buffer
from .device import Device
from .drivers.base import Call
from .launch import WAVE, Kernel, Launch

CHAIN_LINK, KEEP_BUSY, READ_MEMORY = KERNELS = tuple(
    Kernel("probes.hip", entry) for entry in ("chain_link", "keep_busy", "read_memory")
)
CHAIN_LINKS = 256  # some runtimes read stale data only in graphs of over 200 nodes
TIMED_AT_ONCE = 128  # with their events, well within a runtime's queue
BUSY_STEPS_PER_CALL = 12_000  # about 25 us, which the host needs to queue a call and its event
TIMED_RUNS = 4
READ_BLOCK = 64 << 10
READ_BYTES = 2 << 30  # far beyond any cache


def graphs_match_direct_launches(device: Device) -> bool:
    """Runs a long chain of dependent kernels both ways, on one input and then on another."""
    values = Buffer.new("chain", 2, WAVE, I32)
    sides = (values.take(1, 0), values.take(1, 1))
    links = [
        Launch(CHAIN_LINK, (1, 1, 1), WAVE, (sides[link % 2], sides[1 - link % 2], link))
        for link in range(CHAIN_LINKS)
    ]

    def result(run: Callable[[], None], seed: int) -> bytes:
        device.write(values, np.arange(seed, seed + 2 * WAVE, dtype=np.int32))
        run()
        return device.fetch(values)().tobytes()

    with ExitStack() as owner:
        device.place({values.region: values.region.nbytes}, owner)
        chain = device.bind(links)
        graph = device.driver.capture(chain.calls, owner)
        return all(
            result(lambda: device.driver.replay(graph), seed) == result(chain.run, seed) for seed in (1, 99)
        )


def seconds_of_each(device: Device, calls: Sequence[Call]) -> list[float]:
    """Runs the calls once. The device is held up at first, so that it never waits for the host."""
    driver, sink = device.driver, Buffer.new("sink", 1, WAVE)
    seconds: list[float] = []
    with ExitStack() as owner:
        events = [driver.event(owner, timed=True) for _ in range(min(len(calls), TIMED_AT_ONCE) + 2)]
        device.place({sink.region: sink.region.nbytes}, owner)
        for first in range(0, len(calls), TIMED_AT_ONCE):
            batch = calls[first : first + TIMED_AT_ONCE]
            marks = events[: len(batch) + 2]
            device.bind([Launch(KEEP_BUSY, (1, 1, 1), WAVE, (sink, BUSY_STEPS_PER_CALL * len(marks)))]).run()
            driver.record(marks[0])
            driver.record(marks[1])
            for call, mark in zip(batch, marks[2:], strict=True):
                driver.launch(call)
                driver.record(mark)
            driver.synchronize()
            event_cost, *gaps = (driver.seconds_between(*pair) for pair in pairwise(marks))
            seconds += [max(gap - event_cost, 0.0) for gap in gaps]
    return seconds


def seconds_together(device: Device, calls: Sequence[Call], graphs: bool) -> float:
    """The least time that the calls take, over a few runs."""
    if not graphs:
        return min(sum(seconds_of_each(device, calls)) for _ in range(TIMED_RUNS))
    driver = device.driver
    with ExitStack() as owner:
        graph = driver.capture(calls, owner)
        marks = [driver.event(owner, timed=True) for _ in range(TIMED_RUNS + 1)]
        owner.callback(device.settle)
        for mark in marks:  # the first run only warms up
            driver.replay(graph)
            driver.record(mark)
        driver.synchronize()
        return min(driver.seconds_between(*pair) for pair in pairwise(marks))


def read_bandwidth(device: Device) -> float:
    blocks = max(1, min(READ_BYTES, device.driver.memory().free // 2) // READ_BLOCK)
    data = Buffer.new("bandwidth probe", blocks, READ_BLOCK, U8)
    with ExitStack() as owner:
        device.place({data.region: data.region.nbytes}, owner)
        reads = device.bind([Launch(READ_MEMORY, (blocks, 1, 1), 256, (data, data))] * 5)
        return data.region.nbytes / max(min(seconds_of_each(device, reads.calls)), 1e-9)

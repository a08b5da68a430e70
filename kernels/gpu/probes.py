"""Tests and measurements of the device itself."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from ..memory import I32, U8, Buffer
from .device import Device
from .drivers.base import Call
from .launch import WAVE, Kernel, Launch

CHAIN_LINK, KEEP_BUSY, READ_MEMORY = KERNELS = tuple(
    Kernel("probes.hip", entry) for entry in ("chain_link", "keep_busy", "read_memory")
)
SUM_BOTH_WAYS = Kernel("probes.hip", "sum_both_ways")  # on gfx11 alone
SUMMED_TILES, SUMMED_DEPTH = 32, 4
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


def _awkward_tiles(random: np.random.Generator) -> NDArray[np.float16]:
    """Each run of tiles has its own size and spread, from subnormal to large, and zeros of both signs."""
    shape, runs = (SUMMED_TILES, SUMMED_DEPTH * 256), (SUMMED_TILES, 1)
    powers = random.integers(-18, 13, runs) - random.integers(0, 2 ** random.integers(0, 5, runs), shape)
    return (random.standard_normal(shape) * 2.0**powers * (random.random(shape) < 0.85)).astype(np.float16)


def dots_match_wmma(device: Device) -> bool:
    """AMD promises nothing about either's rounding, so this compares them where roundings could differ."""
    random = np.random.default_rng(0)
    tiles = [Buffer.new("tiles", SUMMED_TILES, SUMMED_DEPTH * 128, I32) for _ in range(2)]
    sums = Buffer.new("sums", SUMMED_TILES, 2 * 256, I32)
    with ExitStack() as owner:
        device.place({each.region: each.region.nbytes for each in (*tiles, sums)}, owner)
        for each in tiles:
            device.write(each, _awkward_tiles(random).view(np.int32))
        device.bind([Launch(SUM_BOTH_WAYS, (SUMMED_TILES, 1, 1), WAVE, (*tiles, sums, SUMMED_DEPTH))]).run()
        by_wmma, by_dots = device.fetch(sums)().reshape(-1, 2).T
        return np.array_equal(by_wmma, by_dots)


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

"""The instruction sets that the kernels are written for. All give the same bits."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from pathlib import Path

from ..errors import DeviceUnavailable


@dataclass(frozen=True)
class Route:
    name: str
    features: frozenset[str]  # as /proc/cpuinfo names them
    flags: tuple[str, ...]

    @property
    def lanes(self) -> int:
        """The floats in a vector: LANES in c/simd.h."""
        return 16 if "avx512f" in self.features else 8 if "avx2" in self.features else 4


def _route(name: str, *features: str) -> Route:
    macro = f"-DROUTE_{name.upper().replace('-', '_')}"
    return Route(name, frozenset(features), (macro, *(f"-m{item.replace('_', '')}" for item in features)))


_AVX2 = ("avx2", "fma", "f16c")
_AVX512 = (*_AVX2, "avx512f", "avx512bw", "avx512dq", "avx512vl")

# Fastest first.
ROUTES = {
    route.name: route
    for route in (
        _route("avx512-vnni", *_AVX512, "avx512_vnni"),
        _route("avx512", *_AVX512),
        _route("avx2", *_AVX2),
        _route("portable"),
    )
}


@cache
def processor_field(name: str) -> str:
    """A field of the first processor in /proc/cpuinfo; empty where the architecture lacks it."""
    with Path("/proc/cpuinfo").open() as lines:
        fields = (line.partition(":") for line in lines)
        return next((value.strip() for key, _, value in fields if key.strip() == name), "")


def available_routes(features: frozenset[str] | None = None) -> list[str]:
    """The routes that a processor, by default this one, can run. The first is its default."""
    present = frozenset(processor_field("flags").split()) if features is None else features
    return [name for name, route in ROUTES.items() if route.features <= present]


def route_named(name: str | None) -> Route:
    available = available_routes()
    if name is not None and name not in available:
        raise DeviceUnavailable(f"this processor has no route {name!r}; it has {', '.join(available)}")
    return ROUTES[name or available[0]]

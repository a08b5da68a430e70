"""One layer's tensors, as the weights and targets of ops."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import accumulate

from ...kernels import ops
from ...kernels.memory import Buffer, Vector
from ...kernels.ops import Op, RmsNorm, Target
from .source import Source
from .workspace import Pass


@dataclass(frozen=True)
class Block:
    """The tensors named blk.INDEX.*, in one program."""

    run: Pass
    source: Source
    width: int  # of the residual
    index: int
    out: Buffer | None = None  # if given, a branch leaves its result here, and adds nothing to x

    def name(self, part: str) -> str:
        return f"blk.{self.index}.{part}"

    def has(self, part: str) -> bool:
        return self.source.has(self.name(part))

    def norm(self, part: str, size: int = 0) -> RmsNorm:
        return self.source.norm(self.name(part), size or self.width)

    def bias(self, part: str, size: int) -> Vector | None:
        name = self.name(f"{part}.bias")
        return self.source.vector(name, size) if self.source.has(name) else None

    def target(self, part: str, out: Buffer, columns: int = 0) -> Target:
        weight = self.source.matrix(self.name(part), out.width, columns or self.width)
        return Target(weight, out, self.bias(part, out.width))

    def targets(self, merged: str, outs: dict[str, Buffer]) -> tuple[Target, ...]:
        """A target for each part. A file may stack their rows, in this order, in the one tensor `merged`."""
        if not self.has(f"{merged}.weight"):
            return tuple(self.target(part, out) for part, out in outs.items())
        name, targets = self.name(merged), []
        *starts, rows = accumulate((out.width for out in outs.values()), initial=0)
        for start, (part, out) in zip(starts, outs.items(), strict=True):
            end = start + out.width
            weight = self.source.matrix(name, rows, self.width, part=range(start, end))
            if self.has(f"{merged}.bias"):
                bias: Vector | None = self.source.vector(f"{name}.bias", rows, part=slice(start, end))
            else:
                bias = self.bias(part, out.width)
            targets.append(Target(weight, out, bias))
        return tuple(targets)

    def add(self, x: Buffer, part: str, inner: Buffer) -> Op:
        """A branch's last op: x += part inner, or `out` = that."""
        target = self.target(part, self.out or x, inner.width)
        return ops.Project(self.run.live, inner, None, (target,), accumulate=not self.out)

"""One declaration gives a kernel its struct, and the host its packing."""

import ctypes
import subprocess
import sys
from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
import pytest

from samebit.kernels import ops
from samebit.kernels.cpu import compiler
from samebit.kernels.cpu.calls import AddressSpace, C
from samebit.kernels.gpu.compiler import source
from samebit.kernels.gpu.launch import Kernel
from samebit.kernels.headers import HEADERS
from samebit.kernels.memory import Buffer, Vector
from samebit.kernels.structs import HOST_ONLY, SPLICED, Length


@dataclass(frozen=True)
class Grown(ops.Normalize):
    """An op that has gained a field of every kind."""

    window: int | None
    activation: Literal["silu", "gelu"]
    sinks: Vector | None
    after: ops.RmsNorm | None
    factors: tuple[float, ...]
    sections: Annotated[tuple[int, ...], Length(3)]
    note: Annotated[str, HOST_ONLY]

    DERIVED = ("doubled",)

    @property
    def doubled(self) -> int:
        return 2 * self.x.width


@dataclass(frozen=True)
class GrownCall:
    op: Annotated[Grown, SPLICED]
    flag: bool


def compiled(text, folder):
    command = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", folder / "t.so"]
    includes = "#include <assert.h>\n#include <stdint.h>\n"
    subprocess.run(command, input=includes + text, text=True, check=True, capture_output=True)
    return ctypes.CDLL(folder / "t.so")


def test_c_reads_each_new_field_by_its_name(tmp_path):
    x, gain = Buffer.new("x", 4, 8).take(1, first=2), Vector("gain", np.ones(8, np.float32))
    op = Grown(x, x, ops.RmsNorm(gain, 0.25), x, None, "gelu", gain, None, (1.5, 2.5), (7, 9), "unseen")
    expected = {
        "(long)op->live": 1064,
        "(long)op->x.start": 1064,
        "op->x.width": 8,
        "op->norm.eps": 0.25,
        "op->window": 0,
        "op->activation == ACTIVATION_GELU && ACTIVATION_GELU != ACTIVATION_SILU": 1,
        "(long)op->sinks": 5000,
        "(long)op->after.weight": 0,
        "op->factors[op->factors_count - 1]": 2.5,
        "op->sections[1]": 9,
        "op->sections[2]": 0,
        "op->doubled": 16,
        "op->flag": 1,
    }
    reads = "".join(f"*out++ = {read};" for read in expected)
    text = f"{C.header({}, {}, [GrownCall])} void read_all(const GrownCall *op, double *out) {{{reads}}}"
    space, out = AddressSpace({x.region: 1000, gain: 5000}), (ctypes.c_double * len(expected))()
    compiled(text, tmp_path).read_all(C.pack(GrownCall(op, True), space), out)
    assert dict(zip(expected, out, strict=True)) == expected
    assert "note" not in text


def test_a_compiler_that_lays_a_struct_out_otherwise_refuses_it(tmp_path):
    with pytest.raises(subprocess.CalledProcessError) as caught:
        compiled("#define long int\n" + C.header({}, {}, [ops.Rope]), tmp_path)
    assert "Python packs Buffer in 24 bytes" in caught.value.stderr


def test_the_header_is_part_of_the_cpu_cache_key(monkeypatch):
    before = compiler.source_digest()
    monkeypatch.setattr(compiler, "header", lambda: "another")
    assert compiler.source_digest.__wrapped__() != before


def test_the_header_is_part_of_the_text_that_keys_a_gpu_kernel():
    assert "} Normalize;" in source.translation_unit(Kernel("rows.hip", "normalize"))


@pytest.mark.parametrize("backend", HEADERS)
def test_one_command_prints_the_header(backend):
    command = [sys.executable, "-m", "samebit.kernels.headers", backend]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert printed == HEADERS[backend]() and " score_scale;" in printed

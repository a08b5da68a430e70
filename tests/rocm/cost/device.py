"""The executor with the cost model's counters, as a device that holds no real weights."""

import ctypes
from ctypes import byref, c_char_p, c_double, c_uint32, c_uint64, c_void_p
from enum import IntEnum

import numpy as np

from samebit.kernels.gpu.arguments import pack
from samebit.kernels.gpu.compiler.build import build
from samebit.kernels.gpu.device import footprint
from samebit.kernels.gpu.matmul import packed_bytes
from samebit.kernels.gpu.targets import TARGETS
from samebit.kernels.memory import Matrix, Vector
from tests.rocm.cost.constants import CHIP, ENDS
from tests.rocm.cost.timing import Survey
from tests.rocm.toolchain import cost_library

GPU = TARGETS["gfx1151"]
SAMPLED_ROUNDS = 2  # the second shows what the caches keep from the first
EVERY_ROUND = 2**20


class Contents(IntEnum):
    """As in lines.h."""

    WEIGHTS = 1
    STATE = 2
    WORKING = 3


class KernelFault(Exception):
    """The executor refused a kernel, or stopped it."""


class _Call(ctypes.Structure):
    _fields_ = (
        *(("module", c_void_p), ("entry", c_char_p), ("grid", c_uint32 * 3), ("threads", c_uint32)),
        *(("lds_bytes", c_uint32), ("argument_bytes", c_uint32), ("arguments", c_char_p)),
    )


class _Chip(ctypes.Structure):
    _fields_ = tuple((name, c_uint32) for name in CHIP)


class _Sampling(ctypes.Structure):
    _fields_ = (("warm", c_uint32), ("rounds", c_uint32), ("sliced", c_uint32), ("loads", c_char_p))


class _Survey(ctypes.Structure):
    _fields_ = tuple(
        (name, c_double if kind is float else c_uint32)
        for name, kind in Survey.__annotations__.items()
        if kind is not dict
    )


class CountingDevice:
    """Memory is allocated when a launch first names it. It reads as zeros, and weights as noise."""

    def __init__(self, constants=ENDS, sampled_rounds=SAMPLED_ROUNDS, sliced=True):
        self._sampling = sampled_rounds, sliced
        self._library = ctypes.CDLL(str(cost_library()))
        self._latencies = list(dict.fromkeys(each.latencies for each in constants))
        self._modules, self._addresses = {}, {}
        self._sizes, self._states, self._derived = {}, (), ()

    def _call(self, name, *arguments):
        function = self._library[name]
        function.restype = c_char_p
        if message := function(*arguments):
            raise KernelFault(message.decode())

    def clear(self, scratch_sizes=None, states=(), derived=()):
        """Frees all memory. `states` are the regions that hold pages and slots from now on."""
        while self._addresses:
            self._call("costRelease", c_uint64(self._addresses.popitem()[1]))
        self._sizes, self._states, self._derived = scratch_sizes or {}, states, derived

    def __getitem__(self, item):
        """The address of a region or a weight."""
        if item not in self._addresses:
            if isinstance(item, Matrix):
                nbytes, contents = packed_bytes(GPU, item), Contents.WEIGHTS
            elif isinstance(item, Vector):
                nbytes, contents = item.values.nbytes, Contents.STATE
            elif item in self._derived:
                nbytes, contents = item.nbytes, Contents.WEIGHTS
            else:
                nbytes = self._sizes.get(item, item.nbytes)
                contents = Contents.STATE if item in self._states else Contents.WORKING
            address = c_uint64()
            self._call("costAllocate", byref(address), c_uint64(footprint(nbytes)), contents)
            self._addresses[item] = address.value
        return self._addresses[item]

    def write(self, buffer, data):
        assert buffer.contiguous and data.nbytes <= buffer.nbytes
        address = c_uint64(self[buffer.region] + buffer.offset)
        self._call("costWrite", address, np.ascontiguousarray(data).tobytes(), c_uint64(data.nbytes))

    def read(self, buffer, dtype):
        """A contiguous buffer's values, in one row."""
        data = ctypes.create_string_buffer(buffer.nbytes)
        self._call("costRead", c_uint64(self[buffer.region] + buffer.offset), data, c_uint64(buffer.nbytes))
        return np.frombuffer(data, dtype)

    def load(self, kernel, code):
        self._modules[kernel] = module = c_void_p()
        self._call("costLoad", byref(module), code)

    def compile(self, kernels):
        if missing := [kernel for kernel in kernels if kernel not in self._modules]:
            for kernel, path in build(missing, GPU).items():
                self.load(kernel, path.read_bytes())

    def _bound(self, launch):
        self.compile([launch.kernel])
        module, arguments = self._modules[launch.kernel], pack(launch.arguments, self)
        sizes = launch.grid, launch.threads, launch.shared_bytes, len(arguments)
        return byref(_Call(module, launch.kernel.entry.encode(), *sizes, arguments))

    def run(self, launch):
        """In full, for its results."""
        self._call("costRun", self._bound(launch))

    def survey(self, launch, warm=False, loads=None):
        """Leaves memory as it was. If `warm`, the launch finds its activations in the last cache.

        `loads` measures each workgroup's work, where they differ.
        """
        loads = None if loads is None else loads.astype(np.uint32).tobytes()
        count, found = len(self._latencies), _Survey()
        latencies, clocks = (c_uint32 * 3 * count)(*self._latencies), (c_double * count)()
        settings = byref(_Chip(**CHIP)), byref(_Sampling(warm, *self._sampling, loads)), latencies, count
        self._call("costSurvey", self._bound(launch), *settings, byref(found), clocks)
        figures = {name: getattr(found, name) for name, _ in found._fields_}
        return Survey(**figures, clocks=dict(zip(self._latencies, clocks, strict=True)))

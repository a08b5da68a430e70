"""An encoder's limits, programs and memory on one kind of device. It holds no device code."""

from __future__ import annotations

from ...kernels.backend import Backend
from ...kernels.errors import SamebitError
from ...kernels.memory import round_up
from ...kernels.ops import regions_of, weights_of
from ..options import EngineOptions
from ..startup.memory_plan import RESERVE, size_text
from .bert import Bert
from .buffers import EncoderBuffers

# By the backend's kind. A CPU's step stays within its caches, and a GPU's is large enough to fill it.
STEP_TOKENS = {"cuda": 8192, "rocm": 4096, "cpu": 512, "reference": 512}
MOST_STEP_TOKENS = 32768
TOKENS_PER_PLACE = 8  # so that the next step's short inputs are already in the engine
LEAST_BUCKET = 32


class EncoderLayout:
    def __init__(self, model: Bert, options: EngineOptions, device_kind: str) -> None:
        self.model = model
        self.context = min(options.context or model.usual_context, model.longest, MOST_STEP_TOKENS)
        self.step_tokens = options.batch_tokens or STEP_TOKENS[device_kind]  # a longer input runs alone
        if self.step_tokens > MOST_STEP_TOKENS:
            raise SamebitError(f"--batch-tokens is {self.step_tokens}, and can be at most {MOST_STEP_TOKENS}")
        self.parallel = (
            options.parallel or max(self.step_tokens, STEP_TOKENS[device_kind]) // TOKENS_PER_PLACE
        )
        rows = round_up(max(self.context, self.step_tokens), LEAST_BUCKET)
        largest = EncoderBuffers.new(model.shape, rows)
        # A CPU's kernels follow the live rows, where a GPU's are launched for the whole bucket.
        smaller = [] if device_kind in ("cpu", "reference") else [LEAST_BUCKET << n for n in range(10)]
        self.buckets = [*(largest.take(size) for size in smaller if size < rows), largest]
        self.programs = list(map(model.program, self.buckets))

    def memory(self, backend: Backend) -> dict[str, int]:
        return {
            "weights": sum(map(backend.weight_bytes, weights_of(self.programs[-1]))),
            "activations": sum(region.nbytes for region in regions_of(self.programs[-1])),
            "scratch": backend.scratch_bytes(self.programs),
        }


def refuse_too_large(memory: dict[str, int], available: int) -> None:
    if (needed := sum(memory.values()) / (1 - RESERVE)) > available:
        raise SamebitError(
            f"the model does not fit: it needs {size_text(needed)} (weights {size_text(memory['weights'])}),"
            f" and {size_text(available)} is available; lower -c or --batch-tokens, or choose a smaller"
            " model or quant (--device-memory corrects a misreported size)"
        )

"""Time a model's GPU launch shapes on this machine, and keep the quickest for later starts.

A launch shape cannot change a reply, and this checks that for each one. Stop other programs that use
the GPU first, and give the flags that you serve with.
"""

from __future__ import annotations

import logging
from argparse import ArgumentParser, Namespace
from contextlib import closing

from msgspec.structs import replace

from ...kernels.errors import SamebitError
from .engine_flags import add_engine_arguments, engine_options

# Enough cache for a full batch at a middling context; the rest of the memory plays no part.
CONTEXT = 4096
CACHE_TOKENS = 65_536

log = logging.getLogger(__name__)


def add_arguments(parser: ArgumentParser) -> None:
    add_engine_arguments(parser)


def run(args: Namespace) -> int:
    from ...engine.startup.loading import load
    from ...engine.startup.opening import open_model
    from ...kernels.devices import open_backend
    from ...kernels.gpu.backend import GpuBackend
    from ...kernels.gpu.tuning.search import tune
    from ...kernels.gpu.tuning.stored import save_tuning

    with closing(open_backend(args.device, args.threads, not args.no_graphs)) as backend:
        if not isinstance(backend, GpuBackend):
            raise SamebitError("only a GPU has launch shapes to tune; use --device rocm or --device cuda")
        log.info("tuning on %s", backend.description)
        options = engine_options(args)
        model = open_model(options)
        cache_tokens = min(options.cache_tokens or CACHE_TOKENS, CACHE_TOKENS)
        context = min(CONTEXT, cache_tokens, model.config.trained_context)
        options = replace(options, context=context, cache_tokens=cache_tokens, checkpoints=0, cache_disk=None)
        loaded = load(model, options, backend, lambda progress: None)

        choices = {}
        print(f"{'default us':>10}  {'best us':>10}  {'kept':>6}  choice")
        for timing in tune(backend, list(map(loaded.programs.program, loaded.plans))):
            choices[timing.key] = timing.best
            times = f"{timing.seconds[0] * 1e6:10.1f}  {timing.seconds[timing.best] * 1e6:10.1f}"
            print(f"{times}  {f'{timing.best + 1}/{len(timing.seconds)}':>6}  {timing.key}", flush=True)
        path = save_tuning(backend.device.gpu, choices)
    changed = sum(map(bool, choices.values()))
    print(f"every shape gave the same bits; {changed} of {len(choices)} choices differ from the default")
    print(f"saved in {path}")
    return 0

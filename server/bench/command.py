"""The whole benchmark, from its flags to its report."""

from __future__ import annotations

import shlex
import signal
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from contextlib import ExitStack

import msgspec

from ... import __version__
from ...engine.files.locate import locate_model
from ...engine.files.synthetic import SHAPES
from ...engine.options import DraftMethod, EngineOptions
from ...kernels.devices import open_backend
from ...kernels.errors import SamebitError
from ...kernels.storage import replacing
from ..cli.engine_flags import add_engine_arguments, engine_options
from . import embedding
from .cases import PRESETS, REPEATS, Case
from .launches import Sides, find_peer
from .models import BenchModel, prepared
from .process import gpu_of
from .report import report
from .results import BenchResults, ModelResults
from .runner import BenchRunner


def benchmark(args: Namespace) -> int:
    peer = find_peer(args.llama_cpp) if args.llama_cpp else None
    if not args.cases:
        raise SamebitError("--cases names no case")
    with ExitStack() as stack:
        # Unwinding stops the server under test, and deletes the generated model.
        handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
        stack.callback(signal.signal, signal.SIGTERM, handler)
        results, kind, free_device_bytes = _survey(args, stack)
        gpu = gpu_of(peer) if peer and kind != "cpu" else None
        if embedding.CASE in map(str.lower, args.cases):
            sides = Sides(kind, args.threads, args.serve_flags, peer, args.llama_flags, peer_gpu=gpu)
            return _embed(args, sides, results.device)
        preset = PRESETS[args.preset or ("cpu" if kind == "cpu" else "gpu")]
        names = [name.lower() if name.lower() in SHAPES else name for name in args.model or preset.table]
        selected = {name: preset.select(name, [case.lower() for case in args.cases]) for name in names}
        noise = bool(peer or args.precise) if args.noise is None else args.noise
        sides = Sides(
            kind,
            args.threads,
            args.serve_flags,
            peer,
            args.llama_flags,
            args.precise,
            noise,
            args.llama_mtp,
            gpu,
        )

        def save() -> None:
            if args.json:
                results.save(args.json)

        save()  # a path that cannot be written must fail now, not after an hour
        try:
            for name, cases in selected.items():
                with prepared(name, args.models_dir, any(case.image for case in cases)) as model:
                    skipped = {case.name: reason for case in cases if (reason := model.obstacle(case))}
                    cases = [case for case in cases if case.name not in skipped]
                    found = ModelResults(name, model.generated, model.file.nbytes, skipped=skipped)
                    results.models.append(found)
                    if args.profile:
                        _profile(model, cases, sides, found)
                    else:
                        BenchRunner(
                            model, cases, sides, args.launches, args.repeats, free_device_bytes, found, save
                        ).run()
                    save()
        finally:
            if results.models:
                print(report(results))
    return 1 if results.errors() else 0


def _embed(args: Namespace, sides: Sides, device: str) -> int:
    if len(args.cases) > 1 or args.profile:
        raise SamebitError(
            f"the case {embedding.CASE} needs an embedding model, so it runs alone, unprofiled"
        )
    print(f"{device}\n")
    found = {}
    for name in args.model or [embedding.DEFAULT_MODEL]:
        bench = embedding.EmbeddingBench(locate_model(name), sides)
        found[name] = bench.run(args.launches, args.repeats or REPEATS)
        print(embedding.embedding_report(name, bench.count, found[name]) + "\n")
        if args.json:
            with replacing(args.json) as partial:
                partial.write_bytes(msgspec.json.encode({"version": 1, "device": device, "embed": found}))
    return 0


def _survey(args: Namespace, stack: ExitStack) -> tuple[BenchResults, str, Callable[[], int]]:
    """Measures the device. A GPU stays open, to tell how much of its memory each server takes."""
    backend = open_backend(args.device, args.threads)
    with ExitStack() as opened:
        opened.callback(backend.close)
        results = BenchResults(
            version=__version__,
            command=shlex.join(["samebit", *sys.argv[1:]]),
            device=backend.description,
            read_bytes_per_second=backend.read_bandwidth(),
        )
        if backend.kind == "cpu" or args.profile:
            return results, backend.kind, lambda: 0
        stack.enter_context(opened.pop_all())
    return results, backend.kind, lambda: backend.memory().free


def _profile(model: BenchModel, cases: list[Case], sides: Sides, found: ModelResults) -> None:
    from .profile import profiles  # only a profile loads the engine into this process

    def options_for(draft: DraftMethod, context: int) -> EngineOptions:
        parser = ArgumentParser("--serve-flags")
        add_engine_arguments(parser)
        return engine_options(parser.parse_args(sides.engine_flags(model.file.path, draft, context)))

    steps = [case for case in cases if case.figure in ("decode", "prefill", "total")]
    found.skipped |= {case.name: "it has no step of its own" for case in cases if case not in steps}
    if steps:
        found.profiles.extend(profiles(steps, options_for))

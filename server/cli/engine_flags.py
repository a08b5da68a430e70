"""The flags that say how to run a model, shared by the commands that load one."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from .values import count, positive, size

if TYPE_CHECKING:
    from ...engine.options import EngineOptions

# Spelled out, because importing their types brings in NumPy, and the engine would start that much later.
DEVICES = ("auto", "rocm", "cuda", "cpu")
CACHE_TYPES = ("f16", "q8_0")
DRAFT_METHODS = ("auto", "mtp", "dflash", "ngram", "none")


def add_engine_arguments(parser: ArgumentParser, model_required: bool = True) -> None:
    model = parser.add_argument_group("model and device").add_argument
    model(
        "-m",
        "--model",
        "-hf",
        "--hf-repo",
        required=model_required,
        help="a GGUF file, a folder of safetensors, or a Hugging Face repository (owner/repo[:QUANT])",
    )
    model(
        "--model-draft",
        metavar="FILE",
        help="a GGUF file, or a repository, with an MTP head or a DFlash drafter",
    )
    model("--mmproj", metavar="FILE", help="the vision tower (default: the folder's or repository's own)")
    model("--no-mmproj", dest="mmproj", action="store_const", const="", help="load no vision tower")
    model("--try-mmproj", metavar="FILE", help="as --mmproj, but serve text alone if it cannot run")
    model(
        "--image-max-tokens",
        type=positive,
        metavar="N",
        help="a larger image is shrunk to this many tokens (default: by tower)",
    )
    model(
        "--shard",
        "--ple",
        type=Path,
        action="append",
        default=[],
        metavar="FILE",
        help="a GGUF file with more of the model's tensors, such as its n-gram table; may be repeated",
    )
    model("--device", type=str.lower, choices=DEVICES, default="auto", help="default: auto")
    model("-t", "--threads", type=positive, metavar="N", help="CPU threads (default: the physical cores)")
    model("--no-graphs", action="store_true", help="launch GPU kernels one by one, not as a graph")
    model("--precise", action="store_true", help="record the plans that computed every response")

    memory = parser.add_argument_group("context and memory").add_argument
    memory("-c", "--ctx-size", type=count, metavar="N", help="tokens in one request (default: all that fit)")
    memory("--parallel", type=positive, metavar="N", help="sequences at once (default: 32 if they fit)")
    memory("--batch-tokens", type=positive, metavar="N", help="tokens in one step (default: by device)")
    for side, name in (("k", "keys"), ("v", "values")):
        memory(
            f"-ct{side}",
            f"--cache-type-{side}",
            type=str.lower,
            choices=CACHE_TYPES,
            default="f16",
            help=f"how the KV cache stores {name} (default: f16)",
        )
    memory("--device-memory", type=size, metavar="SIZE", help="memory to plan for (default: what is free)")
    memory("--cache-memory", type=size, metavar="SIZE", help="memory for all the caches, such as 8G")
    memory("--cache-tokens", type=positive, metavar="N", help="tokens in the KV pool that requests share")
    memory("--checkpoints", type=count, metavar="N", help="state checkpoints in a hybrid's prefix cache")
    memory("--cache-disk", type=size, metavar="SIZE", help="keep prompts on disk, up to SIZE (default: off)")

    drafts = parser.add_argument_group("speculation").add_argument
    drafts("--draft", type=str.lower, choices=DRAFT_METHODS, default="auto", help="default: auto")
    drafts("--mtp", dest="draft", action="store_const", const="mtp", help="short for --draft mtp")
    drafts("--draft-max", type=count, metavar="N", help="the most tokens that the method drafts at a time")
    drafts(
        "--copy-max",
        type=count,
        metavar="N",
        help="the most tokens copied as a draft (default: 31; 0 is off)",
    )


def extra_shards(args: Namespace) -> tuple[Path, ...]:
    return tuple(path.expanduser().absolute() for path in args.shard)


def engine_options(args: Namespace) -> EngineOptions:
    """Downloads or imports the model first, if it is not yet a local GGUF file."""
    from ...engine.files.locate import locate_model
    from ...engine.files.mmproj import locate_mmproj
    from ...engine.options import EngineOptions

    return EngineOptions(
        model=str(locate_model(args.model)),
        extra_shards=tuple(map(str, extra_shards(args))),
        draft_model=str(locate_model(args.model_draft, head=True)) if args.model_draft else None,
        mmproj=str(locate_mmproj(args.mmproj)) if args.mmproj else None,
        image_tokens=args.image_max_tokens,
        device=args.device,
        threads=args.threads,
        graphs=not args.no_graphs,
        context=args.ctx_size or None,
        parallel=args.parallel,
        batch_tokens=args.batch_tokens,
        key_type=args.cache_type_k,
        value_type=args.cache_type_v,
        draft="none" if args.draft_max == 0 else args.draft,
        draft_max=args.draft_max or None,
        copy_max=args.copy_max,
        precise=args.precise,
        device_memory=args.device_memory,
        cache_memory=args.cache_memory,
        cache_tokens=args.cache_tokens,
        checkpoints=args.checkpoints,
        cache_disk=args.cache_disk,
    )

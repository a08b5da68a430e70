"""Picks a model from the file names of a folder or a repository."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import PurePosixPath

from ...kernels.errors import SamebitError
from ...kernels.memory import TENSOR_TYPES
from .model_file import SHARD_NAME, shard_names

# Among quants of one size, the best default first.
PREFERRED = (
    *("Q4_K_M", "UD-Q4_K_M", "UD-Q4_K_XL", "Q4_K_S", "IQ4_XS", "IQ4_NL", "Q4_0", "MXFP4_MOE"),
    *("Q5_K_M", "UD-Q5_K_XL", "Q5_K_S", "Q6_K", "UD-Q6_K_XL", "Q8_0", "UD-Q8_K_XL", "BF16", "F16", "F32"),
)
PREFERRED_TOWERS = ("F16", "BF16", "F32", "Q8_0")  # a tower is small, and suffers more from rounding
MAX_LISTED = 12

_QUANT = re.compile(
    r"(?<![A-Z0-9])(?:UD-)?(?:[IPT]?Q\d|B?FP?16|FP?32|FP?8|MXFP4|NVFP4)(?:_[A-Z0-9]+)*(?![A-Z0-9])"
)
# A type that runs, or a mix of them. A digit after it marks another layout, as in Q4_0_4_8 or Q4_K_R4.
_TYPES = (*(kind.name for kind in TENSOR_TYPES), "IQ[23]_M", "IQ3_XS", r"Q\d", "FP16", "FP32")
_RUNS = re.compile(rf"(?:UD-)?(?:{'|'.join(_TYPES)})(?:_(?!R?\d)[A-Z0-9]+)*")
_HEAD = re.compile(r"mtp[-_.]", re.I)
# Never a model: a vision projector, an importance matrix, a drafter, or a per-layer table.
_COMPANION = re.compile(
    r"mmproj|^imatrix|^ple-|\.imatrix\.gguf$|(?<![a-z0-9])(?:dflash|dspark|eagle-?3)\d*(?![a-z0-9])", re.I
)
# These words mark a companion beside a model that lacks them, but whole models carry them too.
_COMPANION_WORDS = {
    *("adapter", "assistant", "dflash", "dflash2", "draft", "drafter", "dspark", "eagle", "eagle3"),
    *("lora", "mmproj", "mtp", "nextn", "ple", "projector", "vocab"),
}
_FILLER_WORDS = {"ggml", "gguf", "i1", "imat", "imatrix", "model"}


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", text.lower())


def _title(name: str) -> str:
    """The words that say which model a file or a folder holds. What follows a quant describes the quant.

    Separators count only between digits, where they tell 1.5B from 15B.
    """
    before, *after = _QUANT.split(name.upper())
    words = _words(before) or _words(" ".join(after))
    spaced = " ".join(word for word in words if word not in _FILLER_WORDS | _COMPANION_WORDS)
    return re.sub(r"(?<!\d) | (?!\d)", "", spaced)


@dataclass(frozen=True)
class OfferedModel:
    stem: str  # its path without the shard number and the suffix
    files: tuple[str, ...]  # every shard, present or not

    @property
    def name(self) -> str:
        return PurePosixPath(self.stem).name

    @property
    def quant(self) -> str:
        found = _QUANT.findall(self.stem.upper())
        return str(found[-1]) if found else self.name

    @property
    def title(self) -> str:
        """Equal for the quants of one model. A name such as ggml-model-f16 has none."""
        titles = map(_title, reversed(PurePosixPath(self.stem).parts))
        return next(filter(None, titles), "" if _QUANT.search(self.stem.upper()) else self.name)

    @property
    def marks(self) -> set[str]:
        return _COMPANION_WORDS.intersection(_words(self.stem))

    def is_called(self, wanted: str) -> bool:
        names = [self.quant, self.stem, self.files[0]]
        return wanted.upper() in [form.upper() for name in names for form in (name, PurePosixPath(name).name)]


def candidates(names: Iterable[str], heads: bool = False) -> list[OfferedModel]:
    """The GGUF models, or the separate MTP heads, among these relative paths. The best default is first."""
    return _offered(names, lambda name: bool(_HEAD.match(name)) == heads and not _is_companion(name))


def drafters(names: list[str]) -> list[OfferedModel]:
    """The separate MTP heads, or else the DFlash drafters, or else assistants, by their names."""
    return (
        candidates(names, heads=True)
        or _offered(names, lambda name: "dflash" in name.lower())
        or [model for model in candidates(names) if model.marks & {"assistant", "mtp"} and _is_gemma(model)]
    )


def _is_gemma(model: OfferedModel) -> bool:
    """Other families put such a word in the name of a whole model."""
    return "gemma" in model.stem.lower()


def projectors(names: Iterable[str]) -> list[OfferedModel]:
    """The mmproj files, the best default first."""
    ranks = {quant: rank for rank, quant in enumerate(PREFERRED_TOWERS)}
    offered = _offered(names, lambda name: "mmproj" in name.lower())
    return sorted(offered, key=lambda each: ranks.get(each.quant, len(ranks)))


def _offered(names: Iterable[str], suits: Callable[[str], bool]) -> list[OfferedModel]:
    found = set()
    for name in names:
        path = PurePosixPath(name)
        hidden = any(part.startswith(".") for part in path.parts)
        if path.suffix.lower() == ".gguf" and suits(path.name) and not hidden:
            shard = SHARD_NAME.fullmatch(name)
            stem = shard["stem"] if shard else name[: -len(path.suffix)]
            found.add(OfferedModel(stem, tuple(shard_names(name))))
    return sorted(found, key=_preference)


def _is_companion(name: str) -> bool:
    """A model that was quantised with an importance matrix may say so, beside its quant."""
    quantised = any("Q" in quant for quant in _QUANT.findall(name.upper()))
    return bool(_COMPANION.search(name)) or ("imatrix" in name.lower() and not quantised)


def choose(offered: list[OfferedModel], wanted: str | None, source: str) -> OfferedModel:
    if wanted is None:
        return _default(offered, source)
    matches = [model for model in offered if model.is_called(wanted)]
    matches = matches or [model for model in offered if model.is_called(f"UD-{wanted}")]
    if not matches:
        raise SamebitError(f"{source} has no {wanted} file; it has {menu(offered) or 'no GGUF model'}")
    matches = _least_marked(matches)
    matches = [model for model in matches if "imatrix" not in model.name.lower()] or matches
    if len({(model.name, model.title) for model in matches}) > 1:
        raise _several(source, f"{wanted} models", matches)
    return matches[0]


def _least_marked(offered: list[OfferedModel]) -> list[OfferedModel]:
    """Without those that look like another's companion, as M-LoRA does beside M."""
    marked = {(model.title, frozenset(model.marks)) for model in offered}
    return [
        model
        for model in offered
        if not any(marks < model.marks and model.title in (title, "") for title, marks in marked)
    ]


def _default(offered: list[OfferedModel], source: str) -> OfferedModel:
    """Quants of one model have an order. Different models have none, unless the source is named for one."""
    models = _least_marked(offered)
    best = {model.title: model for model in reversed(models) if model.title}
    if len(best) <= 1:
        return models[0]
    if namesake := best.get(_title(PurePosixPath(source).name)):
        return namesake
    raise _several(source, "different models", sorted(best.values(), key=lambda model: model.stem))


def _several(source: str, kind: str, models: list[OfferedModel]) -> SamebitError:
    names = ", ".join(model.stem for model in models[:MAX_LISTED])
    more = f", and {len(models) - MAX_LISTED} more" if len(models) > MAX_LISTED else ""
    return SamebitError(f"{source} has several {kind}; put one of these after a colon: {names}{more}")


def menu(offered: list[OfferedModel]) -> str:
    return ", ".join(sorted({model.quant for model in offered}))


def _preference(model: OfferedModel) -> tuple[bool, int, int, int, str]:
    """4 bits are the usual balance of quality and speed. Then come larger quants, and then smaller ones."""
    named = _QUANT.fullmatch(model.quant)
    digits = re.search(r"\d+", model.quant)
    bits = int(digits[0]) if named and digits else 0
    foreign = bool(named and not _RUNS.fullmatch(model.quant))
    rank = PREFERRED.index(model.quant) if model.quant in PREFERRED else len(PREFERRED)
    return foreign, bits if bits >= 4 else 100 - bits, rank, len(model.files), model.stem

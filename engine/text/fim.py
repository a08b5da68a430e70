"""The marks of fill-in-the-middle prompts, and how each family spells them."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Fim:
    """Token ids; None where the vocabulary has no such mark."""

    prefix: int | None
    suffix: int | None
    middle: int | None
    pad: int | None
    repo: int | None
    separator: int | None

    @property
    def ends(self) -> tuple[int | None, ...]:
        """What a model writes when it has left the file that it was filling in."""
        return self.pad, self.repo, self.separator


@dataclass(frozen=True)
class Mark:
    keys: tuple[str, ...]  # NAME in tokenizer.ggml.NAME_token_id
    spellings: tuple[str, ...]  # for files with no such key


def _part(name: str, key: str, deepseek: str) -> Mark:
    short = name[:3].upper()
    return Mark(
        (key, name),
        (
            *(f"<|fim_{name}|>", f"<fim-{name}>", f"<fim_{name}>", f"<｜fim▁{deepseek}｜>"),
            *(f"<{short}>", f"▁<{short}>", f"<|code_{name}|>", f"<|{name}|>", f"<|plamo:fim_{name}|>"),
        ),
    )


MARKS = {
    "prefix": _part("prefix", "fim_pre", "begin"),
    "suffix": _part("suffix", "fim_suf", "hole"),
    "middle": _part("middle", "fim_mid", "end"),
    "pad": Mark(("fim_pad",), ("<|fim_pad|>", "<fim-pad>", "<fim_pad>", "<PAD>", "[PAD]")),
    "repo": Mark(("fim_rep",), ("<|fim_repo|>", "<|repo_name|>", "<fim-repo>", "<REPO>", "<reponame>")),
    "separator": Mark(("fim_sep",), ("<|file_sep|>", "<|plamo:file_separator|>")),
}
SPELLINGS = frozenset(text for mark in MARKS.values() for text in mark.spellings)

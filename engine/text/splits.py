"""How byte-level BPE vocabularies cut text into words before merging, by `tokenizer.ggml.pre`."""

from __future__ import annotations

from dataclasses import dataclass

# The library knows these three patterns by their exact text, and splits them without a regex engine.
GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
QWEN2 = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
LLAMA3 = QWEN2.replace(r"|\p{N}|", r"|\p{N}{1,3}|")
QWEN35 = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}"
    r"| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


@dataclass(frozen=True)
class Split:
    pattern: str
    single_digits: bool = False  # digits are cut out one by one, before the pattern applies
    whole_words: bool = False  # a word that is in the vocabulary is not merged
    add_bos: bool = False  # when the file does not say


SPLITS = {
    # The regex engine can back up through a million characters, so longer runs of spaces go in parts.
    "qwen35": Split(QWEN35.replace(r"\s+(?!\S)", r"\s{1,524288}(?!\S)")),
    "qwen2": Split(QWEN2),
    "llama-bpe": Split(LLAMA3, whole_words=True, add_bos=True),
    "smollm": Split(GPT2, single_digits=True),
    "gpt-2": Split(GPT2),
}
ALIASES = {"llama3": "llama-bpe", "llama-v3": "llama-bpe", "deepseek-r1-qwen": "qwen2"}
UNNAMED = "default"  # from a converter that did not know the vocabulary; older files have no key at all

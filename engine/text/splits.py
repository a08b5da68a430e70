"""How byte-level BPE vocabularies cut text into words before merging, by `tokenizer.ggml.pre`."""

from __future__ import annotations

from dataclasses import dataclass

# The library knows most of these patterns by their exact text, and splits them without a regex engine.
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
_CAPITAL, _SMALL = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
# A capital after a small letter starts a new word.
GPT4O = (
    rf"[^\r\n\p{{L}}\p{{N}}]?{_CAPITAL}*{_SMALL}+{_CONTRACTION}"
    rf"|[^\r\n\p{{L}}\p{{N}}]?{_CAPITAL}+{_SMALL}*{_CONTRACTION}"
    r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
TEKKEN = GPT4O.replace(_CONTRACTION, "").replace(r"\p{N}{1,3}", r"\p{N}")
JOYAI = (
    r"[!-/:-@\[-`{-~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+"
    r"| ?[\p{P}\p{S}]+[\r\n]*|\s*[\r\n]+|\s{1,524288}(?!\S)|\s+"
)
THREE_DIGITS, HAN_AND_KANA = r"\p{N}{1,3}", "[一-龥぀-ゟ゠-ヿ]+"


@dataclass(frozen=True)
class Split:
    pattern: str
    single_digits: bool = False  # digits are cut out one by one, before the pattern applies
    isolated: tuple[str, ...] = ()  # so are the matches of these, in turn
    whole_words: bool = False  # a word that is in the vocabulary is not merged
    add_bos: bool = False  # when the file does not say


SPLITS = {
    # The regex engine can back up through a million characters, so longer runs of spaces go in parts.
    "qwen35": Split(QWEN35.replace(r"\s+(?!\S)", r"\s{1,524288}(?!\S)")),
    "qwen2": Split(QWEN2),
    "llama-bpe": Split(LLAMA3, whole_words=True, add_bos=True),
    "smollm": Split(GPT2, single_digits=True),
    "gpt-2": Split(GPT2),
    "gpt-4o": Split(GPT4O),
    "llama4": Split(GPT4O),
    "minimax-m2": Split(GPT4O),
    "tekken": Split(TEKKEN, whole_words=True, add_bos=True),
    "pixtral": Split(TEKKEN, whole_words=True, add_bos=True),
    "glm4": Split(LLAMA3, whole_words=True),
    "lfm2": Split(LLAMA3, whole_words=True, add_bos=True),
    "minicpm5": Split(LLAMA3, isolated=(THREE_DIGITS,), whole_words=True),
    "joyai-llm": Split(JOYAI, isolated=(THREE_DIGITS, HAN_AND_KANA)),
}
ALIASES = {"llama3": "llama-bpe", "llama-v3": "llama-bpe", "deepseek-r1-qwen": "qwen2"}
UNNAMED = "default"  # from a converter that did not know the vocabulary; older files have no key at all

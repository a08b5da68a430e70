"""Fill-in-the-middle prompts. All of the client's text stays text: only the marks are control tokens."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from .errors import RequestError
from .prompt.encoder import check_length, check_size

if TYPE_CHECKING:
    from ...engine.text.tokenizer import Tokenizer
    from .model import ChatModel

# What llama-server writes, so that a model sees the same prompt from either server.
PROJECT, CURRENT_FILE, UNNAMED_FILE, SNIPPET = "myproject\n", "filename\n", "tmp", "\n\n--- snippet ---\n\n"


@dataclass(frozen=True)
class Excerpt:
    """A piece of another file, as context."""

    filename: str | None
    text: str


@dataclass(frozen=True)
class Infill:
    tokens: list[int]
    stable: tuple[int, ...]  # lengths that the prompt for the next keystroke is likely to share


def between(model: ChatModel, prefixes: Sequence[str | list[int]], suffix: str) -> Iterator[list[int]]:
    """OpenAI's `suffix`, for each prompt. Nothing is cut."""
    tokenizer, context = model.service.tokenizer, model.service.ready.context
    prefix_mark, suffix_mark, middle_mark = _marks(tokenizer, "suffix")

    def encode(text: str, param: str) -> list[int]:
        model.encoder.refuse_oversized(text, context, param)
        return tokenizer.encode(text, special=False)

    after = encode(suffix, "suffix")
    for prefix in prefixes:
        before = encode(prefix, "prompt") if isinstance(prefix, str) else prefix
        tokens = [*_opening(tokenizer), prefix_mark, *before, suffix_mark, *after, middle_mark]
        check_length(tokens, context, "prompt")
        yield tokens


def around_cursor(
    model: ChatModel,
    prefix: Sequence[int],
    line: Sequence[int],
    suffix: Sequence[int],
    excerpts: Sequence[Excerpt],
    reply: int,
) -> Infill:
    """An editor's prompt, cut to leave `reply` tokens free, or a quarter of the context if that is less.

    The text nearest the cursor is kept first, and then the newest excerpts. `line` is never cut.
    """
    tokenizer, context = model.service.tokenizer, model.service.ready.context
    prefix_mark, suffix_mark, middle_mark = _marks(tokenizer, "model")
    head = _opening(tokenizer) + _labelled(tokenizer, tokenizer.fim.repo, PROJECT)
    own_name = _labelled(tokenizer, tokenizer.fim.separator, CURRENT_FILE)
    ending = max(min(reply, context // 4), 1)
    room = max(context - ending - len(head) - len(own_name) - len(line) - 3, 0)
    # Three quarters are the prefix's, and each may use what the other leaves.
    suffix = suffix[: max(room // 4, room - len(prefix))]
    prefix = prefix[max(len(prefix) - (room - len(suffix)), 0) :]
    head += _newest(tokenizer, excerpts, room - len(prefix) - len(suffix))
    head += [*own_name, prefix_mark]
    tokens = [*head, *prefix, *line, suffix_mark, *suffix, middle_mark]
    return Infill(tokens, (len(head), len(head) + len(prefix)))


def _newest(tokenizer: Tokenizer, excerpts: Sequence[Excerpt], room: int) -> list[int]:
    """Whole excerpts are dropped: a cut that moved with each keystroke would miss the cache every time."""
    kept: list[list[int]] = []
    for excerpt in reversed(excerpts):
        name = UNNAMED_FILE if excerpt.filename is None else excerpt.filename
        check_size(name + excerpt.text, "input_extra")
        label = _labelled(tokenizer, tokenizer.fim.separator, f"{name}\n")
        tokens = label or tokenizer.encode(SNIPPET, special=False)
        tokens += tokenizer.encode(excerpt.text, special=False)
        if (room := room - len(tokens)) < 0:
            break
        kept.append(tokens)
    return [token for tokens in reversed(kept) for token in tokens]


def _labelled(tokenizer: Tokenizer, mark: int | None, name: str) -> list[int]:
    return [] if mark is None else [mark, *tokenizer.encode(name, special=False)]


def _opening(tokenizer: Tokenizer) -> list[int]:
    return [tokenizer.bos] if tokenizer.add_bos and tokenizer.bos is not None else []


def _marks(tokenizer: Tokenizer, param: str) -> tuple[int, int, int]:
    fim = tokenizer.fim
    if fim.prefix is None or fim.suffix is None or fim.middle is None:
        reason = "this model cannot fill in the middle: its vocabulary lacks the marks for that"
        raise RequestError(reason, param, code="unsupported_model")
    return fim.prefix, fim.suffix, fim.middle

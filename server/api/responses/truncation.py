"""`truncation: "auto"`: drops the oldest turns of a conversation that has outgrown the context.

Any cut changes the start of the prompt, and so costs the whole of it. Cuts therefore lie at marks a quarter
of the context apart, counted from the conversation's start. Later turns cannot move a mark, so a growing
conversation keeps its cut, and its cache, until it needs the next.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, pairwise

from ...chat.errors import RequestError
from ...chat.json_text import to_json
from ...chat.model import ChatModel
from ...chat.prompt.history import system_prompt
from ...chat.request import ChatRequest, Message
from ...images.attachments import IMAGE_MARK, marked_in

MARKS = 4  # in one context
REPLY_SHARE = 8  # this part of the context is kept for the reply, unless the request asks for less
MESSAGE_TOKENS = 3  # the least that a template spends on a turn
SAMPLE = 2**14  # characters; a longer message's tokens are estimated from this many


def truncated(request: ChatRequest, model: ChatModel) -> ChatRequest:
    """The system prompt and the newest turn stay. If even they are too long, the model refuses them."""
    context = model.service.ready.context
    opening = system_prompt(request.messages)
    turns = request.messages[len(opening) :]
    wanted = request.options.max_tokens
    room = context - max(1, min(context // REPLY_SHARE, context if wanted is None else wanted))
    before = [0, *accumulate(_size(turn, request, model) for turn in turns)]

    def cut_at(start: int) -> ChatRequest:
        return replace(request, messages=[*opening, *_question(turns, start), *turns[start:]])

    def fits(start: int) -> bool:
        if before[-1] - before[start] > 4 * context:  # too far out to be worth rendering and tokenising
            return False
        try:
            return model.count_chat(cut_at(start)) <= room
        except RequestError:  # too long to count; any other fault is raised again for the last cut
            return False

    if fits(0):
        return request
    cuts = _cuts(turns, before, max(1, context // MARKS))
    return cut_at(cuts[bisect_left(cuts, True, hi=len(cuts) - 1, key=fits)])


def _size(message: Message, request: ChatRequest, model: ChatModel) -> int:
    """Without the thinking, which templates drop as a turn gets old."""
    images = sum(
        model.image_reader.tokens_of(request.images[number]) for number in marked_in(message.content)
    )
    text = IMAGE_MARK.sub("", message.content)
    text += "".join(to_json(call.arguments) for call in message.tool_calls)
    tokens = len(model.service.tokenizer.encode(text[:SAMPLE], special=False))
    return MESSAGE_TOKENS + images + tokens * max(len(text), SAMPLE) // SAMPLE


def _cuts(turns: Sequence[Message], before: Sequence[int], spacing: int) -> list[int]:
    """The first start of a turn after each mark; past the last mark, every one. A call keeps its results."""
    starts = [0] + [
        number
        for number, (last, turn) in enumerate(pairwise(turns), 1)
        if (turn.role == "user" and not last.tool_calls) or (turn.role == "assistant" and last.role == "tool")
    ]
    marked = [0] + [b for a, b in pairwise(starts) if before[a] // spacing < before[b] // spacing]
    return marked + [start for start in starts if start > marked[-1]]


def _question(turns: Sequence[Message], start: int) -> list[Message]:
    """A cut inside an agent's run of calls keeps the message that set the task."""
    if not start or turns[start].role == "user":
        return []
    return [turn for turn in turns[:start] if turn.role == "user"][-1:]

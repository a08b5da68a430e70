"""Puts an explanation into words."""

from __future__ import annotations

from collections.abc import Iterator

from ....engine.protocol import Span
from .explain import Explanation, HistoryChange, Pick, SpanPair, failed_self_check
from .record import Record, RecordedImage

CHANGES = {
    "dropped_thinking": "the template dropped that turn's thinking",
    "retokenised": "the same text was split into other tokens",
    "edited": "the text is different",
}


def describe(found: Explanation, a: Record, b: Record) -> Iterator[str]:
    if found.identical:
        yield "Identical: the prompts, the tokens and the logprobs' bits are equal."
        if a.fingerprint != b.fingerprint:
            yield f"That was not promised: the fingerprints differ (A {a.fingerprint}, B {b.fingerprint})."
        return
    yield f"Different. Cause: {found.cause}. {_reason(found, a, b)}"
    if found.position is not None:
        choice = f" of choice {found.choice}" if a.other_choices else ""
        yield f"The first difference is at position {found.position}{choice}."
    if found.image:
        yield f"  A: {_image(found.image.a)}"
        yield f"  B: {_image(found.image.b)}"
        return
    if found.plans:
        yield from _plans("The plans that computed position", found.plans)
    if found.cause == "plan" and found.first_plan_difference:
        yield from _plans("The plans first differ at position", found.first_plan_difference)
    if token := found.token:
        tie = "a near-tie" if token.near_tie else "not a near-tie"
        part = "reply" if a.prompt_ids == b.prompt_ids else "prompt"
        tie = "in the prompt" if part == "prompt" else tie
        yield f"The first differing token is at position {token.position}, {tie}:"
        yield f"  A: {_pick(token.a, part)}"
        yield f"  B: {_pick(token.b, part)}"
    elif found.position is not None:
        yield "The tokens are equal; only their logprobs differ."
    if found.history:
        yield from _history(found.history)


def _reason(found: Explanation, a: Record, b: Record) -> str:
    match found.cause:
        case "fingerprint" if a.fingerprint == b.fingerprint:
            return "Their images were read with different mmproj files."
        case "image":
            return "The prompts hold different images, or the same one at different sizes."
        case "fingerprint":
            both = f"A {a.fingerprint}, B {b.fingerprint}"
            return f"The weights, cache types, arithmetic version, device or GPU compiler differ ({both})."
        case "prompt":
            return "The prompts are not the same tokens."
        case "sampling":
            return f"These settings differ: {', '.join(found.settings)}."
        case "plan" if failed_self_check(a, b):
            return "This GPU failed its start-up check, so bits follow the plan. Its log says what to report."
        case "plan":
            return "Equal requests ran on other plans and got other bits. This is a bug: run samebit verify."
    if cut_short := {a.finish, b.finish} & {"cancelled", "error"}:
        return f"A reply ended early ({', '.join(sorted(cut_short))})."
    return "Nothing on record differs. The hardware may be at fault: run samebit verify."


def _plans(heading: str, plans: SpanPair) -> Iterator[str]:
    yield f"{heading} {plans.position}:"
    yield f"  A: {_span(plans.a, plans.position)}"
    yield f"  B: {_span(plans.b, plans.position)}"


def _span(span: Span | None, position: int) -> str:
    if span is None:
        return "not computed"
    if span.kind == "cache":
        first = next((each for each in span.computed_by or [] if each.start <= position < each.end), None)
        source = "from the cache on disk" if position >= span.end - span.from_disk else "from the cache"
        return source + (f", first by {_span(first, position)}" if first else "")
    positions = f"{span.start} to {span.end - 1}" if span.end - span.start > 1 else span.start
    return (
        f"{span.kind} of {positions} (rows {span.rows}, bucket {span.bucket}, arithmetic {span.arithmetic})"
    )


def _image(image: RecordedImage | None) -> str:
    if image is None:
        return "no image"
    return f"an image of {image.width}x{image.height} at position {image.start}, hash {image.sha256[:16]!a}"


def _pick(pick: Pick | None, part: str) -> str:
    if pick is None:
        return f"its {part} had ended"
    gap = "" if pick.gap is None else f", with {pick.gap:.4g} between the two best logits"
    return f"{pick.text!r} (token {pick.id}){gap}"


def _history(history: HistoryChange) -> Iterator[str]:
    earlier, later = ("A", "B") if history.earlier == "a" else ("B", "A")
    if history.change == "none":
        yield f"{later}'s prompt continues all {history.position} tokens of {earlier}'s prompt and reply."
        return
    change = CHANGES[history.change]
    yield f"{later}'s prompt leaves {earlier}'s tokens at position {history.position}: {change}."
    yield f"  {earlier}: {history.earlier_pieces}"
    yield f"  {later}: {history.later_pieces}"

"""A message's parts, as text and images' marks. What the model cannot read becomes a note, or is refused."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from ..chat.errors import RequestError
from ..images.attachments import Attachment, attach
from .fields import first_given
from .wire import convert

SEPARATOR = "\n\n"  # between blocks, and between items that become one turn
TEXT_PARTS = ("text", "input_text", "output_text", "summary_text", "reasoning_text", "refusal")
IMAGE, VIDEO = "an image", "a video"
MEDIA = {
    **dict.fromkeys(("image", "image_url", "input_image", "output_image", "computer_screenshot"), IMAGE),
    **dict.fromkeys(("video", "video_url", "input_video", "input_video_reference"), VIDEO),
    **dict.fromkeys(("audio", "audio_url", "input_audio", "output_audio"), "audio"),
    **dict.fromkeys(("file", "input_file", "document", "container_upload"), "a file"),
    "encrypted_content": "encrypted text",
}
# Claude Code joins the user's next message to one that was refused. These words make it drop the media.
REJECTIONS = {"image": "Could not process image", "document": "Could not process PDF"}
IMAGE_FIELDS = ("image_url", "source", "data", "url", "file_id", "detail")  # what `image_in` reads
BY_FILE_ID = "is given by a file id, and this server keeps no files: send its data instead, in base64"


class ContentPart(Struct, kw_only=True):
    """A piece of a message's content."""

    type: str | None = None
    text: str | None = None
    refusal: str | None = None
    thinking: Any = None
    reasoning: Any = None
    name: Any = None
    tool_name: Any = None
    image_url: Any = None
    detail: Any = None
    file_id: Any = None
    source: Any = None
    data: Any = None
    url: Any = None


Images = list[Attachment] | None  # a request's so far; None where the model can be shown none
Content = str | list[ContentPart | str] | None


def final_user_turn(roles: Sequence[str | None]) -> int | None:
    """Which message the user has just written, if any: theirs is the last, and no tool has answered since.

    Only there is it of use to refuse media. Agents send their whole history again with each request, the
    message that was refused included, so a refusal anywhere else would end the conversation for good.
    """
    for number in reversed(range(len(roles))):
        if roles[number] in ("user", "tool"):
            return number if roles[number] == "user" else None
    return None


def images_in(role: str, images: Images) -> Images:
    """Templates take images only from the user and from tools."""
    return images if role in ("user", "tool") else None


def texts(content: Content, param: str, final: bool = False, images: Images = None) -> list[str]:
    """`final` says that this is the final user turn."""
    if content is None or isinstance(content, str):
        return [content or ""]
    return [
        part if isinstance(part, str) else _text(part, f"{param}[{number}]", final, images)
        for number, part in enumerate(content)
    ]


def loose_texts(content: Any, param: str, final: bool = False, images: Images = None) -> list[str]:
    """For content that its body's type leaves open."""
    return texts(convert(content, Content, param), param, final, images)  # type: ignore[arg-type]


def referenced_tool(part: ContentPart | str) -> str | None:
    """The name in a `tool_reference`, which routers pass on from Messages."""
    if isinstance(part, str) or (part.type or "").lower() != "tool_reference":
        return None
    name = first_given(part.tool_name, part.name)
    return None if name is None else str(name)


def _text(part: ContentPart, param: str, final: bool, images: Images) -> str:
    kind = (part.type or "text").lower()
    if images is not None and MEDIA.get(kind) == IMAGE:
        return attach(images, image_in(part, param, final))
    if kind == "tool_reference":
        return required(referenced_tool(part), f"{param}.name")
    if kind not in TEXT_PARTS:
        return media_note(kind, param, final, images is not None)
    return required(first_given(part.text, part.refusal), f"{param}.text")


def image_in(part: ContentPart, param: str, final: bool) -> Attachment:
    """Any dialect's form of an image does in the others, since routers pass them on as they are.

    So do MCP's, with `data`, and transformers', with `url`.
    """
    given = first_given(part.image_url, part.source, part.data, part.url)
    fields = given if isinstance(given, dict) else {"url": given}
    data, fault = fields.get("url") or fields.get("data"), ""
    if not (data and isinstance(data, str)):
        by_id = part.file_id or fields.get("file_id")
        data, fault = "", BY_FILE_ID if by_id else "has no data: it needs an image_url, or a source"
    words = REJECTIONS.get((part.type or "").lower())
    return Attachment(
        data=data,
        fault=fault,
        low_detail=str(fields.get("detail") or part.detail).strip().lower() == "low",
        param=param,
        final=final,
        heading=f"{words}: " if words else "",
    )


def media_note(kind: str, param: str, final: bool, sees: bool = False) -> str:
    """What stands in for a part that is not text."""
    if kind in MEDIA and not final:
        return left_out(MEDIA[kind])
    reason = f"this model reads only text{' and images' * sees}, not {kind[:40]!r}"
    if MEDIA.get(kind) in (IMAGE, VIDEO) and not sees:
        reason = f"this model is loaded without vision, so it cannot read {MEDIA[kind]} ({kind!r})"
    if kind in REJECTIONS:
        reason = f"{REJECTIONS[kind]}: {reason}"
    raise RequestError(reason, param, code="unsupported_content")


def left_out(what: str) -> str:
    return f"[Left out: {what}, which this model cannot read.]"


def required(value: str | None, param: str) -> str:
    if value is None:
        raise RequestError("this field is required", param)
    return value

"""Images as a request gives them, and the marks that hold their places in its messages.

A mark is made of lone surrogates, which no client's text can hold. So messages stay plain strings that may be
joined, moved or dropped, and no text can claim an image.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass

OPEN, CLOSE = "\udb00", "\udb01"
IMAGE_MARK = re.compile(f"{OPEN}([0-9]+){CLOSE}")
AS_PART = "\udb02"  # takes a mark's place where the template is to be given a part of type `image`


class UnusableImage(Exception):
    """The message follows "the image", in an error or in a note to the model."""


@dataclass(frozen=True, kw_only=True)
class Attachment:
    data: str = ""  # a URL, or base64
    fault: str = ""  # why there is no data
    low_detail: bool = False
    param: str = ""  # where the client put it
    final: bool = False  # in the final user turn, where a fault is a 400
    heading: str = ""  # what that error starts with


def attach(attachments: list[Attachment], image: Attachment) -> str:
    """Adds an image to a request's, and gives its mark."""
    attachments.append(image)
    return f"{OPEN}{len(attachments) - 1}{CLOSE}"


def marked_in(text: str) -> list[int]:
    return [int(number) for number in IMAGE_MARK.findall(text)] if OPEN in text else []


def joined(parts: Iterable[str], separator: str) -> str:
    """With no separator beside an image, which its own tokens set apart."""
    pieces: list[str] = []
    for part in parts:
        if pieces and not (pieces[-1].endswith(CLOSE) or part.startswith(OPEN)):
            pieces.append(separator)
        pieces.append(part)
    return "".join(pieces)

"""The images of a typed message: files that it names, as a terminal does for a dropped one, and held ones."""

from __future__ import annotations

import base64
import io
import os
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from ...kernels.errors import SamebitError
from ..chat import limits

MessageContent = str | list[dict[str, Any]]

SUFFIX = r"\.(?:png|jpe?g|webp|gif)"
# Terminals write a dropped file's path in quotes, with backslashes, or as a file: URL.
NAMED_IMAGE = re.compile(
    r"\[Image (?P<held>\d{1,9})\]"
    rf"|(?<!\S)(?:'(?P<single>(?:[^'\n]|'\\''){{1,4096}}?{SUFFIX})'|\"(?P<double>[^\"\n]{{1,4096}}?{SUFFIX})\""
    rf"|(?P<bare>(?:[^\s\\]|\\.){{1,4096}}{SUFFIX})(?=[.,;:!?]*(?:\s|$)))",
    re.IGNORECASE,
)


class ChatImages:
    """Holds images that have no place in the text but a label, so that a message stays a string to edit."""

    def __init__(self, sees: Callable[[], bool], tell: Callable[[str], None]) -> None:
        self._sees, self._tell = sees, tell
        self._held: dict[int, str] = {}

    def hold(self, data: bytes, name: str) -> str:
        """Gives the label that stands for it in a message."""
        self._held[len(self._held) + 1] = _data_url(data, name)
        return f"[Image {len(self._held)}] "

    def hold_file(self, path: Path) -> str:
        return self.hold(_read(path), str(path))

    def hold_clipboard(self) -> str:
        from PIL import Image, ImageGrab

        try:
            image = ImageGrab.grabclipboard()
        except NotImplementedError:
            raise SamebitError("pasting an image needs a desktop, and wl-paste or xclip") from None
        except OSError as error:
            raise SamebitError(f"cannot read the clipboard: {error}") from None
        if not isinstance(image, Image.Image):
            raise SamebitError("the clipboard holds no image")
        image.convert("RGBA").save(file := io.BytesIO(), "PNG")
        return self.hold(file.getvalue(), "the clipboard's image")

    def content(self, typed: str, piped: str = "") -> MessageContent:
        """Each image stands where it was named. Piped text may be anyone's, so it names none."""
        parts, end = [], 0
        for match in NAMED_IMAGE.finditer(typed):
            if url := self._held.get(int(match["held"])) if match["held"] else self._named(match):
                parts += _text_part(typed[end : match.start()])
                parts.append({"type": "image_url", "image_url": {"url": url}})
                end = match.end()
        rest = "\n\n".join(filter(None, (typed[end:].lstrip(" ") if parts else typed, piped)))
        return parts + _text_part(rest) if parts else rest

    def _named(self, match: re.Match[str]) -> str | None:
        path = _path(match)
        if not os.path.isfile(path):  # noqa: PTH113  Path.is_file raises for a word that is too long
            if path.is_absolute():
                self._tell(f"There is no file {path}, so only its name is sent.")
            return None
        if not self._sees():
            self._tell(f"This model cannot see images, so only the name of {path} is sent.")
            return None
        url = _data_url(_read(path), str(path))
        self._tell(f"Attached {path}.")
        return url


def typed_path(text: str) -> Path:
    """Of text that is one path, however it was written."""
    match = NAMED_IMAGE.fullmatch(text)
    return _path(match) if match and not match["held"] else at_home(text)


def _path(match: re.Match[str]) -> Path:
    quoted = (match["single"] or "").replace("'\\''", "'") or match["double"]
    name = quoted or re.sub(r"\\(.)", r"\1", match["bare"])
    if name.lower().startswith("file://"):
        with suppress(ValueError):
            name = unquote(urlsplit(name).path)
    return at_home(name)


def at_home(name: str) -> Path:
    return Path(os.path.expanduser(name))  # noqa: PTH111  Path.expanduser raises for an unknown user


def _text_part(text: str) -> list[dict[str, Any]]:
    return [{"type": "text", "text": text.rstrip(" ")}] if text.strip() else []


def _read(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(limits.IMAGE_BYTES + 1)
    except OSError as error:
        raise SamebitError(f"cannot read {path}: {error.strerror}") from None


def _data_url(data: bytes, name: str) -> str:
    from ..images.attachments import UnusableImage
    from ..images.decoding import opened

    if len(data) > limits.IMAGE_BYTES:
        raise SamebitError(f"{name} is larger than the limit of {limits.IMAGE_BYTES >> 20} MiB")
    try:
        kind = opened(data).get_format_mimetype()
    except UnusableImage as fault:
        raise SamebitError(f"{name} {fault}") from None
    return f"data:{kind};base64,{base64.b64encode(data).decode()}"

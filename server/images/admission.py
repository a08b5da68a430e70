"""Which of a conversation's images the model is shown.

Only the final user turn is refused. An agent sends its history again with each request, so an error for any
other image would end the conversation for good. Such an image becomes a note, lest the model invent it.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping

from ...kernels.memory import round_up
from ..chat import limits
from ..chat.cancellation import stop_if_abandoned
from ..chat.errors import RequestError
from .attachments import Attachment, UnusableImage
from .pictures import PendingPicture

LEFT_OUT_AT_ONCE = 16  # each new note changes the start of the prompt, which then has to be read again
TOO_OLD = "is among the oldest of too many"


class ImageAdmission:
    """Decides all that headers can, for images by their numbers, the oldest first."""

    def __init__(
        self, images: Mapping[int, Attachment], read_header: Callable[[Attachment], PendingPicture]
    ) -> None:
        self.notes: dict[int, str] = {}
        self.pending: dict[int, PendingPicture] = {}
        self._images = images
        numbers, final = list(images), [image for image in images.values() if image.final]
        if len(final) > limits.IMAGES:
            reason = f"is one too many: a request may show the model {limits.IMAGES}"
            raise _refusal(final[limits.IMAGES], reason)
        surplus = min(
            round_up(max(len(images) - limits.IMAGES, 0), LEFT_OUT_AT_ONCE), len(images) - len(final)
        )
        for number in numbers[:surplus]:
            self.leave_out(number, TOO_OLD)
        for number in numbers[surplus:]:
            stop_if_abandoned()
            try:
                self.pending[number] = read_header(images[number])
            except UnusableImage as fault:
                self.leave_out(number, str(fault))
        self._bound_pixels()

    def _bound_pixels(self) -> None:
        pixels = 0
        for number, picture in reversed(list(self.pending.items())):
            pixels += picture.pixels
            if pixels > limits.REQUEST_PIXELS:
                past = f"takes the request's images past the limit of {limits.REQUEST_PIXELS:,} pixels"
                self.leave_out(number, past if self._images[number].final else TOO_OLD)

    def leave_out(self, number: int, reason: str) -> None:
        if self._images[number].final:
            raise _refusal(self._images[number], reason)
        self.pending.pop(number, None)
        self.notes[number] = f"[Left out: an image that {reason.partition(':')[0]}.]"


def _refusal(image: Attachment, reason: str) -> RequestError:
    return RequestError(f"{image.heading}the image {reason}", image.param, code="invalid_image")

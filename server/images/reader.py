"""What a model that sees does with a request's images, up to their pixels."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace

import msgspec

from ...engine.protocol import Ready
from ...engine.vision.projector import Projector
from ..chat.cancellation import stop_if_abandoned
from ..chat.prompt.encoder import too_long
from ..chat.request import ChatRequest
from ..settings import Settings
from .admission import ImageAdmission
from .attachments import IMAGE_MARK, OPEN, Attachment, UnusableImage, marked_in
from .pictures import PendingPicture, Picture
from .sizing import TokenBudget, fewest_tokens, usual_tokens


class ImageReader:
    def __init__(self, projector: Projector, ready: Ready, settings: Settings) -> None:
        assert ready.sight
        self._projector = projector
        fewest, wanted_least = fewest_tokens(projector), settings.image_min_tokens or 0
        # Unasked, one image leaves half of a small context for the rest of the conversation.
        most = settings.image_max_tokens or min(
            max(usual_tokens(projector), wanted_least), ready.context // 2
        )
        most = most if projector.tile else min(most, ready.sight.most_tokens)
        self._usual = TokenBudget(min(wanted_least or fewest, most), most)
        self._low = TokenBudget(min(fewest, most), min(fewest, most))

    def admit(self, request: ChatRequest, context: int | None) -> tuple[ChatRequest, list[Picture]]:
        """The request with notes for the images that cannot be shown, and the others in their order.

        With no `context` they are only to be counted, and come without their pixels.
        """
        numbers = [number for message in request.messages for number in marked_in(message.content)]
        admission = ImageAdmission({number: request.images[number] for number in numbers}, self._read_header)
        pictures, tokens = [], 0
        for number, pending in list(admission.pending.items()):
            stop_if_abandoned()
            try:
                picture = pending.decode()
            except UnusableImage as fault:
                admission.leave_out(number, str(fault))
                continue
            pictures.append(picture if context else _without_pixels(picture))
            tokens += picture.tokens
            if context and tokens >= context:  # so no more is decoded than the context could hold
                total = sum(each.tokens for each in admission.pending.values())
                raise too_long(total, context, "messages", exact=False)

        def with_notes(content: str) -> str:
            return IMAGE_MARK.sub(lambda found: admission.notes.get(int(found[1]), found[0]), content)

        messages = [
            replace(message, content=with_notes(message.content)) if OPEN in message.content else message
            for message in request.messages
        ]
        return replace(request, messages=messages), pictures

    def tokens_of(self, image: Attachment) -> int:
        """By its header, and without its markers."""
        with suppress(UnusableImage):
            return self._read_header(image).tokens
        return 0

    def _read_header(self, image: Attachment) -> PendingPicture:
        if image.fault:
            raise UnusableImage(image.fault)
        return PendingPicture(image.data, self._projector, self._low if image.low_detail else self._usual)


def _without_pixels(picture: Picture) -> Picture:
    return replace(picture, parts=tuple(msgspec.structs.replace(part, pixels=b"") for part in picture.parts))

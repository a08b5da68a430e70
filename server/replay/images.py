"""A record holds only its images' hashes. Given the files, this finds the pixels that have those hashes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from ...engine.protocol import PromptImage, Ready
from ...engine.vision.projector import Projector
from ..chat import limits
from ..images.attachments import UnusableImage
from ..images.decoding import decoded, file_bytes
from ..images.pictures import resized
from ..images.sizing import Resizing, Size, TokenBudget, resizing, usual_tokens
from ..serving.records.record import Record, RecordedImage
from .errors import CannotJudge

MOST_RESIZES = 1024  # of files at sizes, in the search


def recorded_images(
    record: Record, files: Sequence[str], projector: Projector | None, ready: Ready
) -> tuple[PromptImage, ...]:
    """`files` are in base64, in any order."""
    if not (projector and ready.sight):
        raise CannotJudge("the record's prompt has images, and this model is loaded without vision")
    if record.mmproj != ready.sight.identity:
        raise CannotJudge("the record's images were read with another mmproj file than this model's")
    _check_places(record, projector, ready.sight.most_tokens)
    if len(files) > limits.IMAGES:
        raise CannotJudge(f"there may be at most {limits.IMAGES} images")
    wanted, tries = {image.sha256 for image in record.images}, 0
    found: dict[str, PromptImage] = {}
    for number, text in enumerate(files, 1):
        try:
            picture = decoded(file_bytes(text))
        except UnusableImage as fault:
            raise CannotJudge(f"image {number} {fault}") from None
        missing = [image for image in record.images if image.sha256 not in found]
        for plan in _plans(projector, picture.size, missing):
            if (tries := tries + 1) > MOST_RESIZES:
                raise CannotJudge("these images are not the record's, or not in its order")
            parts = {part.digest.hex(): part for part in resized(picture, projector, plan)}
            if parts.keys() <= wanted:
                found |= parts
                if len(files) >= len(wanted):  # so no file can stand at two sizes
                    break
    for image in record.images:
        part = found.get(image.sha256)
        if part is None:
            raise CannotJudge(
                f"the record holds only the hash of its image at position {image.start}, and no file "
                "that was given has those pixels (see --image)"
            )
        if (part.width, part.height) != (image.width, image.height):
            raise CannotJudge(f"the record is damaged: its image at position {image.start} has another size")
    return tuple(replace(found[image.sha256], start=image.start) for image in record.images)


def _plans(projector: Projector, size: Size, images: Sequence[RecordedImage]) -> Iterator[Resizing]:
    """Each way in which an image of this size may have become one of these, whatever the budget was."""
    if projector.tile:
        budgets = range(projector.tile_tokens, usual_tokens(projector) + 1, projector.tile_tokens)
        yield from dict.fromkeys(resizing(projector, size, TokenBudget(0, most)) for most in budgets)
    else:
        yield from dict.fromkeys(Resizing(((each.width, each.height),), each.tokens) for each in images)


def _check_places(record: Record, projector: Projector, most_tokens: int) -> None:
    end, side = 0, projector.token_side
    for image in record.images:
        fits = min(image.width, image.height) > 0 and not (image.width % side or image.height % side)
        if not fits or image.start < end or image.tokens * side * side != image.width * image.height:
            raise CannotJudge("the record is damaged: its images overlap, or have sizes that no tower takes")
        if image.tokens > most_tokens:
            raise CannotJudge(f"the record has an image of {image.tokens} tokens (see --image-max-tokens)")
        end = image.start + image.tokens
    for choice in record.choices:
        if choice.images != record.images or end >= len(choice.prompt_ids):
            raise CannotJudge("the record is damaged: its images do not lie inside each choice's prompt")
    if (
        sum(image.width * image.height for image in record.images) * len(record.choices)
        > limits.REQUEST_PIXELS
    ):
        raise CannotJudge(f"the record's images have more than {limits.REQUEST_PIXELS:,} pixels")

"""The tokens that surround an image in each family's prompt."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

from ...engine.vision.projector import ProjectorKind

VECTORS = "\udb03"  # stands for the tokens of one image, or of one tile; see attachments.py


@dataclass(frozen=True)
class ImageMarkers:
    """A template writes `before`, `placeholder` and `after` for an image."""

    placeholder: str
    pad: str  # what the prompt has where the vectors go
    opening: str = ""  # this and the next come in the placeholder's stead, around the vectors
    closing: str = ""
    before: str = ""
    after: str = ""

    @property
    def written(self) -> str:
        return self.before + self.placeholder + self.after

    def expansion(self, across: int, down: int) -> str:
        """What takes the placeholder's place. SmolVLM's tiles come first, each with its place in the grid."""
        rows = (
            "".join(f"{TILE_EDGE}<row_{row + 1}_col_{column + 1}>{VECTORS}" for column in range(across))
            for row in range(down)
        )
        tiles = "\n".join(rows) + "\n\n" if down else ""
        return tiles + self.opening + VECTORS + self.closing

    def missing_from(self, tokens: Collection[str]) -> str | None:
        """A token that a model made for this tower would have. Gemma 3's files may lack its pad."""
        needed = (self.placeholder, self.after, self.closing.strip())
        return next((token for token in needed if token and token not in tokens), None)


TILE_EDGE = "<fake_token_around_image>"
_GEMMA4 = ImageMarkers("<|image|>", "<|image|>", "<|image>", "<image|>")
MARKERS: dict[ProjectorKind, ImageMarkers] = {
    "qwen3vl_merger": ImageMarkers(
        "<|image_pad|>", "<|image_pad|>", before="<|vision_start|>", after="<|vision_end|>"
    ),
    "gemma4v": _GEMMA4,
    "gemma4uv": _GEMMA4,
    "gemma3": ImageMarkers(
        "<start_of_image>", "<image_soft_token>", "\n\n<start_of_image>", "<end_of_image>\n\n"
    ),
    "idefics3": ImageMarkers("<image>", "<image>", f"{TILE_EDGE}<global-img>", TILE_EDGE),
}


def made_for_images(tokens: Collection[str]) -> bool:
    return any(not markers.missing_from(tokens) for markers in MARKERS.values())

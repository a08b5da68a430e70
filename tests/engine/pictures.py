"""Jobs with images of noise, for the engine's own tests."""

import numpy as np
from msgspec.structs import replace

from samebit.engine.protocol import Job, PromptImage, Sampling, image_digest

PLACEHOLDER = 7


def image_of(pixels, side):
    """`side` is a token's, in pixels."""
    height, width, _ = pixels.shape
    data, grid = pixels.tobytes(), {"rows": height // side, "columns": width // side}
    digest = image_digest(data, width, height)
    return PromptImage(start=0, **grid, width=width, height=height, pixels=data, digest=digest)


def noise(rows, columns, seed=0, side=32):
    rng = np.random.default_rng(seed)
    return image_of(rng.integers(256, size=(rows * side, columns * side, 3), dtype=np.uint8), side)


def text(length, seed=0):
    return np.random.default_rng(seed).integers(256, size=length).tolist()


def followed_by(job, *parts):
    """A part is a list of tokens, or an image."""
    prompt, images = list(job.prompt), list(job.images)
    for part in parts:
        if isinstance(part, PromptImage):
            images.append(replace(part, start=len(prompt)))
            part = [PLACEHOLDER] * (part.rows * part.columns)
        prompt += part
    return replace(job, prompt=prompt, images=tuple(images))


def job_of(*parts, **fields):
    usual = {"max_tokens": 4, "sampling": Sampling(temperature=1), "top_logprobs": 2}
    return followed_by(Job(prompt=[], **usual | fields), *parts)


def ids(output):
    return [token.id for token in output.tokens]

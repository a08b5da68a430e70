"""Pictures for tests, and the forms in which each dialect sends them. It needs only NumPy and Pillow."""

import base64
import hashlib
import io

import numpy as np
from PIL import Image, ImageDraw, ImageFont


def pattern(width, height, seed=0):
    """Fine enough that any other filter, size or turn gives other pixels."""
    y, x = np.mgrid[:height, :width]
    channels = [x * 7 + y * 3 + seed * 31, x * y // 5 + seed, (x // 9 + y // 13) % 2 * 255]
    return Image.fromarray(np.stack(channels, -1).astype(np.uint8))


def word(text, ground="white"):
    image = Image.new("RGBA", (512, 512), ground)
    ImageDraw.Draw(image).text((256, 256), text, "black", ImageFont.load_default(110), anchor="mm")
    return image


def shape(name, colour):
    image = Image.new("RGB", (512, 512), "white")
    draw = ImageDraw.Draw(image)
    if name == "triangle":
        draw.polygon([(256, 90), (90, 410), (422, 410)], colour)
    else:
        {"circle": draw.ellipse, "square": draw.rectangle}[name]((106, 106, 406, 406), colour)
    return image


def hashed(tiles):
    """Of [height, width, 3] arrays of bytes."""
    sha256 = hashlib.sha256(b"".join(np.ascontiguousarray(tile, np.uint8).tobytes() for tile in tiles))
    return {"tiles": len(tiles), "size": list(tiles[0].shape[1::-1]), "sha256": sha256.hexdigest()[:32]}


def saved(image, format="PNG", **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def in_base64(image):
    return base64.b64encode(image if isinstance(image, bytes) else saved(image)).decode()


def data_url(image):
    return f"data:image/png;base64,{in_base64(image)}"


def chat_part(image, **fields):
    return {
        "type": "image_url",
        "image_url": {"url": image if isinstance(image, str) else data_url(image), **fields},
    }


def responses_part(image, detail="auto"):
    url = image if isinstance(image, str) else data_url(image)
    return {"type": "input_image", "image_url": url, "detail": detail}


def messages_part(image):
    if isinstance(image, str):
        return {"type": "image", "source": {"type": "url", "url": image}}
    return {
        "type": "image",
        "source": {"type": "base64", "media_type": "image/png", "data": in_base64(image)},
    }

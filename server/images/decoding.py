"""From an image's text in a request to upright 8-bit RGB. Nothing is fetched, and no file is opened."""

from __future__ import annotations

import base64
import binascii
import io
import re
import warnings
from contextlib import suppress

import numpy as np
from PIL import Image, ImageFile, ImageOps, PngImagePlugin, UnidentifiedImageError

from ..chat import limits
from .attachments import UnusableImage

FORMATS = ("PNG", "JPEG", "WEBP", "GIF")  # known by their bytes, since clients mislabel them
SEND_THE_DATA = "send its data instead, in base64 or as a data: URL"
DATA_URL = re.compile(r"(?:\s*data:([^,]{0,256}),){1,2}", re.IGNORECASE)  # some clients wrap a whole URL
OTHER_URL = re.compile(r"\s*[a-z][a-z0-9+.-]{0,30}:", re.IGNORECASE)
URL_SAFE = bytes.maketrans(b"-_", b"+/")
TOO_MANY_PIXELS = f"more than the limit of {limits.IMAGE_PIXELS:,} pixels"

warnings.simplefilter("error", Image.DecompressionBombWarning)  # Pillow warns only above our own limit
PngImagePlugin.MAX_TEXT_CHUNK = limits.IMAGE_BYTES  # editors' XMP and printers' profiles pass Pillow's 1 MiB


def file_bytes(text: str) -> bytes:
    """Of a data URL, or of bare base64."""
    url = DATA_URL.match(text)
    if not url and OTHER_URL.match(text):
        raise UnusableImage(f"is given by a URL, and this server fetches nothing: {SEND_THE_DATA}")
    data = text[url.end() if url else 0 :].encode()
    if b"%" in data:  # as quoted-printable, since urllib takes a hundred bytes and a turn of a loop for each
        data = binascii.a2b_qp(data.replace(b"=", b"%3D").replace(b"%", b"="))
    if not url or "base64" in url[1].lower():
        data = data.translate(URL_SAFE, b" \t\r\n").rstrip(b"=")
        try:
            data = base64.b64decode(data + b"=" * (-len(data) % 4), validate=True)
        except ValueError:
            hint = "" if url else f", and this server opens no file: {SEND_THE_DATA}"
            raise UnusableImage(f"is not valid base64{hint}") from None
    if len(data) > limits.IMAGE_BYTES:
        raise UnusableImage(f"has {len(data):,} bytes, more than the limit of {limits.IMAGE_BYTES >> 20} MiB")
    if not data:
        raise UnusableImage("is empty")
    return data


def opened(data: bytes) -> ImageFile.ImageFile:
    """Reads the header alone, and checks the size that it gives."""
    try:
        image = Image.open(io.BytesIO(data), formats=FORMATS)
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        raise UnusableImage(f"has {TOO_MANY_PIXELS}") from None
    except UnidentifiedImageError:
        raise UnusableImage("is damaged, or is not a PNG, JPEG, WebP or GIF file") from None
    except Exception as error:  # each format's reader fails in its own ways
        raise _damaged(error) from None
    width, height = image.size
    if width * height > limits.IMAGE_PIXELS:
        raise UnusableImage(f"is {width}x{height}, which is {TOO_MANY_PIXELS}")
    if max(width, height) > limits.IMAGE_SIDE:
        raise UnusableImage(f"is {width}x{height}, and the limit for a side is {limits.IMAGE_SIDE:,} pixels")
    return image


def decoded(data: bytes) -> Image.Image:
    """The first frame, turned as its EXIF says, on white where it is transparent."""
    image: Image.Image = opened(data)
    try:
        image.load()
    except Exception as error:
        raise _damaged(error) from None
    with suppress(Exception):  # as in a viewer, damaged EXIF leaves the picture as it lies
        ImageOps.exif_transpose(image, in_place=True)
    if image.mode.startswith("I"):  # 16-bit grey, which a conversion would clip
        greys = np.asarray(image)
        clear = greys == image.info.get("transparency", -1)
        image = Image.fromarray(np.where(clear, 255, greys >> 8).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _damaged(error: Exception) -> UnusableImage:
    return UnusableImage(f"is damaged: {ascii(str(error))[1:-1][:120] or type(error).__name__}")

"""From a file's bytes to the pixels that a tower is given."""

import hashlib
import json
import struct
import tracemalloc
import zlib
from pathlib import Path
from urllib.parse import quote

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, PngImagePlugin

from samebit.server.images import pictures
from samebit.server.images.attachments import UnusableImage
from samebit.server.images.decoding import decoded, file_bytes, opened
from samebit.server.images.pictures import PendingPicture, PictureCache
from samebit.server.images.sizing import TokenBudget, fewest_tokens, resizing
from tests.images.drawing import data_url, hashed, in_base64, pattern, saved
from tests.images.seeing import PROJECTORS

RECORDED = json.loads(Path(__file__).with_name("processors.json").read_text())
QWEN, GEMMA4 = PROJECTORS["qwen3vl_merger"], PROJECTORS["gemma4v"]


def parts_of(image, projector, most):
    return PendingPicture(data_url(image), projector, TokenBudget(64, most)).decode().parts


@pytest.mark.parametrize("case", RECORDED["pixels"], ids=lambda case: "{kind}-{most}-{given}".format(**case))
def test_the_pixels_are_those_of_transformers(case):
    parts = parts_of(pattern(*case["given"]), PROJECTORS[case["kind"]], case["most"])
    tiles = [np.frombuffer(part.pixels, np.uint8).reshape(part.height, part.width, 3) for part in parts]
    assert hashed(tiles).items() <= case.items()


@pytest.mark.parametrize(
    ("name", "projector", "most"), [("vision", QWEN, 16384), ("vision-gemma4", GEMMA4, 280)]
)
def test_the_oracles_pixels_and_sizes(shared, name, projector, most):
    folder = shared / "models/oracle"
    oracle = json.loads((folder / f"{name}.json").read_text())
    for file, expected in oracle["images"].items():
        (part,) = parts_of((folder / file).read_bytes(), projector, most)
        assert hashlib.sha256(part.pixels).hexdigest() == expected["resized_rgb_sha256"]
        assert part.end == expected["tokens"]
    for rule in oracle["resize_rule"]:
        budget = TokenBudget(64, rule.get("budget") or rule["max_pixels"] // 1024)
        assert list(resizing(projector, tuple(rule["size"]), budget).steps[-1]) == rule["resized"]


SIDES = st.one_of(st.integers(1, 64), st.integers(1, 65535))


@given(st.sampled_from(list(PROJECTORS.values())), SIDES, SIDES, st.integers(1, 5000))
@settings(max_examples=400)
def test_any_size_keeps_to_its_budget_and_suits_the_tower(projector, width, height, most):
    budget = TokenBudget(min(fewest_tokens(projector), most), most)
    plan = resizing(projector, (width, height), budget)
    assert 1 <= plan.tokens <= max(most, projector.tile_tokens)
    assert all(min(size) > 0 for size in plan.steps)
    if not projector.tile:
        assert np.prod(projector.grid(*plan.steps[-1])) == plan.tokens


@pytest.mark.parametrize("format", ["PNG", "WEBP", "GIF", "JPEG"])
def test_each_format_is_known_by_its_bytes(format):
    image = Image.new("RGB", (24, 16), (200, 40, 90))
    later = {} if format == "JPEG" else {"save_all": True, "append_images": [Image.new("RGB", (24, 16))]}
    picture = decoded(file_bytes(data_url(saved(image, format, lossless=True, **later))))
    assert np.abs(np.asarray(picture, int) - np.asarray(image)).max() <= 2 * (format == "JPEG")


@pytest.mark.parametrize("format", ["PNG", "WEBP", "JPEG"])
@pytest.mark.parametrize(
    ("orientation", "upright"),
    [(2, np.fliplr), (3, lambda a: np.rot90(a, 2)), (6, lambda a: np.rot90(a, -1)), (8, np.rot90)],
)
def test_exif_turns_a_picture_upright(format, orientation, upright):
    exif = Image.Exif()
    exif[0x0112] = orientation
    image = pattern(40, 24)
    assert np.array_equal(
        decoded(saved(image, format, exif=exif)), upright(np.asarray(decoded(saved(image, format))))
    )


def test_damaged_exif_costs_only_the_turn():
    image = pattern(40, 24)
    assert np.array_equal(decoded(saved(image, exif=b"Exif\0\0nonsense")), image)


def two_pixels(mode, first, second):
    image = Image.new(mode, (2, 1), first)
    image.putpixel((1, 0), second)
    return image


def with_palette():
    image = two_pixels("P", 0, 1)
    image.putpalette([1, 1, 1, 0, 0, 0])
    return image


@pytest.mark.parametrize(
    ("data", "greys"),
    [
        (saved(two_pixels("RGBA", (0, 0, 0, 0), (0, 0, 0, 128))), [255, 127]),
        (saved(two_pixels("RGBA", (0, 0, 0, 0), (0, 0, 0, 255)), "WEBP", lossless=True), [255, 0]),
        (saved(two_pixels("LA", (0, 0), (0, 255))), [255, 0]),
        (saved(with_palette(), transparency=0), [255, 0]),
        (saved(with_palette(), "GIF", transparency=0), [255, 0]),
        (saved(two_pixels("RGB", (1, 1, 1), (0, 0, 0)), transparency=(1, 1, 1)), [255, 0]),
        (saved(two_pixels("1", 1, 0)), [255, 0]),
        (saved(two_pixels("I;16", 0x8000, 0x1000)), [128, 16]),
        (saved(two_pixels("I;16", 0x1001, 0x1000), transparency=0x1001), [255, 16]),
        (saved(Image.new("CMYK", (2, 1), (0, 0, 0, 255)), "JPEG"), [0, 0]),
    ],
    ids=["rgba", "webp", "grey-alpha", "palette", "gif", "key", "1-bit", "16-bit", "16-bit-key", "cmyk"],
)
def test_every_mode_becomes_rgb_on_white(data, greys):
    assert np.asarray(decoded(data)).tolist() == [[[grey] * 3 for grey in greys]]


def test_base64_as_clients_write_it():
    data = saved(pattern(31, 17), "JPEG") + b"\0\0"
    data += b"\0" * ((1 - len(data)) % 3)
    text = in_base64(data)
    assert text.endswith("==") and "+" in text
    lines = "\r\n".join(text[start : start + 76] for start in range(0, len(text), 76))
    forms = [text, lines, text.rstrip("="), text.replace("+", "-").replace("/", "_"), quote(text, safe="")]
    for opening in ("", "data:image/png;base64,", " DATA:Image/JPG;charset=utf-8;BASE64, ", "data:;base64,"):
        assert [file_bytes(opening + form) for form in forms] == [data] * len(forms)
    assert file_bytes(f"data:image/png;base64,data:image/jpeg;base64,{text}") == data


def test_percent_escapes_take_little_memory():
    data = bytes(range(256)) * 1000 + b"=41 \n"
    url = f"data:image/png,{quote(data, safe='= ')}"
    tracemalloc.start()
    try:
        assert file_bytes(url) == data
        assert tracemalloc.get_traced_memory()[1] < 5 * len(url)
    finally:
        tracemalloc.stop()


def test_large_metadata_is_no_damage():
    image, notes = pattern(8, 8), PngImagePlugin.PngInfo()
    notes.add_itxt("XML:com.adobe.xmp", "<rdf:li>an ancestor</rdf:li>" * 100_000, zip=True)
    for options in ({"pnginfo": notes}, {"icc_profile": bytes(2**21)}):
        assert decoded(saved(image, **options)).tobytes() == image.tobytes()


def claiming(width, height):
    """A PNG whose header gives this size, and whose pixels are not there."""
    data = saved(pattern(4, 4))
    chunk = b"IHDR" + struct.pack(">II", width, height) + data[24:29]
    return data[:12] + chunk + struct.pack(">I", zlib.crc32(chunk)) + data[33:]


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("size", [(8193, 8192), (10_000, 10_000), (60_000, 60_000), (70_000, 1)])
def test_a_size_past_the_limit_is_refused_by_its_header(size):
    with pytest.raises(UnusableImage, match="limit"):
        opened(claiming(*size))
    assert opened(claiming(8192, 8192)).size == (8192, 8192)


@given(
    st.sampled_from(["PNG", "JPEG", "WEBP", "GIF"]), st.integers(0, 400), st.binary(max_size=4), st.booleans()
)
@settings(max_examples=300)
@pytest.mark.filterwarnings("ignore")
def test_a_damaged_file_decodes_or_is_called_unusable(format, at, junk, cut):
    data = saved(pattern(16, 16), format)
    try:
        image = decoded(data[:at] + junk + (b"" if cut else data[at + len(junk) :]))
    except UnusableImage as fault:
        assert str(fault).isprintable()
    else:
        assert image.mode == "RGB"


def test_a_repeated_image_is_decoded_once_and_the_cache_is_bounded(monkeypatch):
    cache, decodes = PictureCache(3 * 200_000), []
    monkeypatch.setattr(pictures, "_cache", cache)
    monkeypatch.setattr(pictures, "decoded", lambda data: decodes.append(data) or decoded(data))

    def digest(seed, most=64):
        return parts_of(pattern(256, 256, seed), QWEN, most)[0].digest

    first = [digest(seed) for seed in (0, 1, 2)]
    assert [digest(seed) for seed in (2, 1, 0)] == first[::-1] and len(decodes) == 3
    assert digest(0, most=16) not in first  # which takes the place of the least recently used
    assert cache.size <= 3 * 200_000 and digest(1) == first[1] and len(decodes) == 4
    assert digest(2) == first[2] and len(decodes) == 5

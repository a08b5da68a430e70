"""Images in the chat: attached, pasted and dropped."""

import base64
import io
import json
from pathlib import Path

import pytest
from PIL import Image
from playwright.sync_api import expect

from tests.images.conftest import pair  # noqa: F401
from tests.images.drawing import data_url, in_base64, pattern, saved
from tests.page.browsing import PHONE, export_of
from tests.page.test_conversations import with_database
from tests.serving.servers import serving

SAMPLE = Path(__file__).parent / "stored/images-1.json"
A, B = pattern(96, 64), pattern(64, 64, seed=1)
# The browser's own event, with a file and perhaps some text.
BRING = """(node, [type, name, data, texts]) => {
  const transfer = new DataTransfer();
  const bytes = Uint8Array.from(atob(data), (letter) => letter.charCodeAt(0));
  transfer.items.add(new File([bytes], name, { type: "image/png" }));
  for (const kind of texts) transfer.setData(kind, "cells");
  const options = { bubbles: true, cancelable: true, clipboardData: transfer, dataTransfer: transfer };
  return node.dispatchEvent(new (type === "paste" ? ClipboardEvent : DragEvent)(type, options));
}"""


@pytest.fixture(scope="module")
def seeing(pair):  # noqa: F811
    flags = "-c", 1024, "--parallel", 1, "--image-max-tokens", 16, "--max-tokens", 4, "--draft", "none"
    with serving(pair[0].parent, *flags) as running:
        yield running


def bring(place, event, name, image, texts=()):
    """Whether the page left the event to the browser."""
    return place.evaluate(BRING, [event, name, in_base64(image), texts])


def attach(tab, **files):
    with tab.page.expect_file_chooser() as chooser:
        tab.button("Attach images").click()
    kinds = {name: Image.MIME.get(name.upper(), "image/png") for name in files}
    chooser.value.set_files([{"name": n, "mimeType": kinds[n], "buffer": data} for n, data in files.items()])


def waiting(tab):
    return tab.page.get_by_role("list", name="Images to send").get_by_role("img")


def urls(message):
    return [part["image_url"]["url"] for part in message["content"] if part["type"] == "image_url"]


def test_images_are_sent_shown_kept_edited_and_explained(visit, seeing):
    tab = visit(seeing.url)
    attach(tab, a=saved(A), unwanted=saved(B))
    assert not bring(tab.prompt, "paste", "pasted", B)
    assert bring(tab.prompt, "paste", "sheet", B, ["text/plain", "text/html"])
    assert not bring(tab.page.locator("#scroller"), "drop", "dropped", A)
    tab.button("Remove unwanted").click()
    expect(waiting(tab)).to_have_count(3)
    tab.page.reload()
    expect(waiting(tab)).to_have_count(3)
    tab.ask("Which?")
    expect(waiting(tab)).to_have_count(0)
    assert urls(tab.sent()[0]["messages"][0]) == [data_url(image) for image in (A, B, A)]

    tab.page.reload()
    shown = tab.page.locator("article.user img")
    expect(shown).to_have_count(3)
    expect(shown.first).to_have_js_property("naturalWidth", 96)
    tab.ask("And?")
    assert tab.sent()[1]["messages"][0] == tab.sent()[0]["messages"][0]
    first, _, _, follow_up = tab.messages()
    assert [image["name"] for image in first["images"]] == ["a", "pasted", "dropped"]
    assert follow_up["timings"]["cache_n"] > 3 * 12

    tab.button("Edit").first.click()
    tab.button("Remove dropped").click()
    bring(tab.page.get_by_label("Edited message"), "paste", "other", pattern(96, 64, seed=2))
    tab.button("Send edit").click()
    expect(tab.replies).to_have_count(1)
    tab.wait()
    tab.view("Bits")
    tab.page.get_by_label("Compare with").select_option(label="Which?")
    expect(tab.page.locator(".verdict")).to_contain_text("different images")


def test_an_image_alone_is_a_message_and_what_the_server_cannot_take_is_redrawn(visit, seeing):
    tab = visit(seeing.url, **PHONE)
    heavy = saved(Image.new("RGBA", (4096, 2048))) + bytes(2 << 20)
    attach(tab, heavy=heavy, notes=b"words", bmp=saved(A, "BMP"))
    expect(tab.notice).to_contain_text("notes was not attached")
    tab.ask("")
    expect(tab.reply.locator(".stats")).to_be_visible()
    expect(tab.page.locator("#conversations a")).to_have_text("heavy")
    sent = [
        Image.open(io.BytesIO(base64.b64decode(url.split(",")[1])))
        for url in urls(tab.sent()[0]["messages"][0])
    ]
    assert [(image.format, image.size) for image in sent] == [("JPEG", (2896, 1448)), ("JPEG", A.size)]
    assert sent[0].getpixel((9, 9)) == (255, 255, 255) and not tab.overflow()


def test_a_model_that_cannot_see_is_offered_none(tab):
    expect(tab.page.locator("#model")).to_have_value("tiny")
    expect(tab.button("Attach images")).to_be_hidden()
    bring(tab.prompt, "paste", "pasted", A)
    expect(tab.notice).to_have_text("tiny cannot see images.")
    expect(tab.button("Send")).to_be_disabled()


def test_stored_images_open_whole_and_an_imported_one_is_never_an_address(visit, seeing):
    stored = json.loads(SAMPLE.read_text())
    tab = with_database(visit, seeing, stored["conversations"])
    tab.page.locator("#conversations a").click()
    expect(tab.page.get_by_role("img", name="dot.png")).to_have_js_property("naturalWidth", 2)
    tab.upload(stored)
    expect(tab.notice).to_have_text("Imported 1 conversation.")
    assert tab.export() == stored
    (conversation,) = stored["conversations"]
    conversation["messages"][0]["images"][0]["url"] = f"{seeing.url}/health"
    tab.upload(export_of(conversation))
    expect(tab.notice).to_contain_text('wrong "images"')

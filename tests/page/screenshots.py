"""Photographs the page with SmolLM2.

python -m tests.page.screenshots          the README's picture
python -m tests.page.screenshots FOLDER   every view, on a laptop and a phone, light and dark
"""

import base64
import sys
import tempfile
from itertools import product
from pathlib import Path

from playwright.sync_api import expect

from tests.conftest import SMOLLM
from tests.many.routers import serving_many
from tests.page.browsing import LAPTOP, PHONE, Tab, chromium, conversation, export_of, paused
from tests.serving.servers import ROOT, serving

PICTURE = ROOT / "docs/page.webp"
QUESTIONS = (
    "Write a Python function that checks whether a number is prime.",
    "Show it again, with a docstring.",
)
KEY = "secret"
SAMPLE = ROOT / "tests/page/stored/conversations-1.json"
ELEMENTS = """## A heading
With *stress*, ~~a mistake~~, `code` and [a link](https://example.com).

1. A list
   - within a list

> A quotation.

| Model | Tokens a second |
|---|--:|
| Small | 1,200 |

```c
int main(void) { return printf("a line that is too long for a phone: %d\\n", 42); }  // done
```"""
SIZES = {"laptop": LAPTOP, "phone": PHONE}


def talk(tab, questions=QUESTIONS):
    tab.set(temperature=0, max_tokens=300)
    for question in questions:
        tab.ask(question)


def run_cold(tab):
    tab.view("Bits")
    tab.button("Run again cold").click()
    expect(tab.page.locator(".verdict")).to_contain_text("The same bits")


def picture(browser, server):
    """A chat on a phone, beside its reply's bits in a wider window."""
    tab = Tab(browser.new_context(**LAPTOP, device_scale_factor=1.5), server.url)
    talk(tab, QUESTIONS[:1])
    tab.page.get_by_role("link", name="New chat").click()
    expect(tab.replies).to_have_count(0)
    tab.ask(QUESTIONS[0])  # whose prompt is now cached
    tab.page.mouse.move(0, 0)
    tab.page.set_viewport_size({"width": 420, "height": 680})
    expect(tab.reply.locator(".stats")).to_be_in_viewport()
    tab.page.locator("#scroller").evaluate("node => node.scrollTo(0, 0)")
    expect(tab.button("Go to the end")).to_be_visible()
    shots = [tab.page.screenshot()]
    tab.page.set_viewport_size({"width": 800, "height": 680})
    run_cold(tab)
    shots.append(tab.page.screenshot())
    style = "height: 680px; border: 1px solid #ccc; border-radius: 12px"
    images = [
        f'<img style="{style}" src="data:image/png;base64,{base64.b64encode(s).decode()}">' for s in shots
    ]
    sheet = browser.new_page(viewport={"width": 1240, "height": 682}, device_scale_factor=1.5)
    sheet.set_content(f'<body style="display: flex; gap: 16px; margin: 0">{"".join(images)}')
    session = sheet.context.new_cdp_session(sheet)
    session.send("Emulation.setDefaultBackgroundColorOverride", {"color": {"r": 0, "g": 0, "b": 0, "a": 0}})
    clip = {"x": 0, "y": 0, "width": 1240, "height": 682, "scale": 1.5}
    shot = session.send("Page.captureScreenshot", {"format": "webp", "quality": 80, "clip": clip})
    PICTURE.write_bytes(base64.b64decode(shot["data"]))


def every_view(browser, server, folder):
    folder.mkdir(parents=True, exist_ok=True)
    tab = Tab(browser.new_context(**LAPTOP), server.url)

    def shoot(name):
        for (size, device), scheme in product(SIZES.items(), ("light", "dark")):
            tab.page.set_viewport_size(device["viewport"])
            tab.page.emulate_media(color_scheme=scheme)
            tab.page.screenshot(path=folder / f"{name}-{size}-{scheme}.png")
        tab.page.set_viewport_size(LAPTOP["viewport"])

    tab.page.get_by_label("API key", exact=True).fill(KEY)
    shoot("key")
    tab.button("Continue").click()
    expect(tab.page.locator("#health")).to_have_text("Ready")
    shoot("welcome")
    talk(tab)
    shoot("chat")
    tab.button("Settings").click()
    shoot("settings")
    tab.button("Done").click()
    tab.view("Bits")
    expect(tab.page.locator(".inspector")).to_contain_text("Position")
    shoot("bits")
    run_cold(tab)
    shoot("cold")
    tab.view("Chat")
    tab.set(temperature=0.7, seed=1, max_tokens=80)
    tab.button("Regenerate").last.click()
    tab.wait()
    tab.view("Bits")
    tab.page.get_by_text("Probability", exact=True).first.click()
    tab.page.get_by_label("Compare with").select_option(index=1)
    expect(tab.page.locator(".verdict")).to_contain_text("They part")
    shoot("parting")
    tab.view("Chat")
    tab.set(max_tokens=1000)
    tab.steer()
    tab.send("Go on. " * 100)
    expect(tab.reply).to_contain_text("Reading the prompt")
    with paused(server.engine):
        shoot("reading")
        tab.view("Status")
        shoot("status")
    tab.page.get_by_role("heading", name="Start-up check").scroll_into_view_if_needed()
    shoot("status-end")
    tab.upload(SAMPLE.read_bytes())
    tab.page.get_by_role("link", name="Colours").click()
    tab.page.locator(".thinking summary").first.click()
    tab.button("Edit").last.click()
    shoot("editing")
    tab.upload(export_of(conversation([("Show me everything.", ELEMENTS)])))
    tab.page.get_by_role("link", name="Show me everything.").click()
    tab.button("Dismiss").click()
    tab.wait()
    shoot("markdown")
    tab.page.set_viewport_size(PHONE["viewport"])
    tab.button("Conversations").click()
    tab.page.screenshot(path=folder / "menu-phone.png")


def main(folder=None):
    flags = ["--draft", "ngram", "-c", 2048, "--parallel", 4]
    with chromium() as browser, tempfile.NamedTemporaryFile("w", suffix=".toml") as config:
        if folder:
            Path(config.name).write_text(
                f'[models.smol]\nmodel = "{SMOLLM}"\n[models.spare]\nmodel = "{SMOLLM}"'
            )
            with serving_many("--config", config.name, "--api-key", KEY, *flags) as server:
                every_view(browser, server, Path(folder))
        else:
            with serving(SMOLLM, "--alias", "SmolLM2-135M", *flags) as server:
                picture(browser, server)


if __name__ == "__main__":
    main(*sys.argv[1:])

"""Photographs the page with SmolLM2.

python -m tests.page.screenshots          the README's picture
python -m tests.page.screenshots FOLDER   every view, on a laptop and a phone, light and dark
"""

import base64
import sys
from itertools import product
from pathlib import Path

from playwright.sync_api import expect

from tests.conftest import SMOLLM
from tests.page.browsing import LAPTOP, PHONE, Tab, chromium
from tests.serving.servers import ROOT, serving

PICTURE = ROOT / "docs/page.webp"
QUESTIONS = (
    "Write a Python function that checks whether a number is prime.",
    "Now rename it to check_prime.",
)
SIZES = {"laptop": LAPTOP, "phone": PHONE}


def talk(tab):
    tab.set(temperature=0, max_tokens=300)
    for question in QUESTIONS:
        tab.ask(question)


def run_cold(tab):
    tab.view("Bits")
    tab.button("Run again cold").click()
    expect(tab.page.locator(".verdict")).to_contain_text("The same bits")


def picture(browser, server):
    """A chat on a phone, beside the bits of its last reply on a laptop."""
    tab = Tab(browser.new_context(**LAPTOP, device_scale_factor=1.5), server.url)
    talk(tab)
    tab.page.mouse.move(0, 0)
    tab.page.set_viewport_size({"width": 420, "height": 680})
    tab.prompts.last.evaluate("node => node.scrollIntoView()")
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
    tab.view("Status")
    shoot("status")
    tab.page.get_by_role("heading", name="Start-up check").scroll_into_view_if_needed()
    shoot("status-end")


if __name__ == "__main__":
    with serving(SMOLLM, "--draft", "ngram", "-c", 2048, "--parallel", 4) as smol, chromium() as program:
        if sys.argv[1:]:
            every_view(program, smol, Path(sys.argv[1]))
        else:
            picture(program, smol)

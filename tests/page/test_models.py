"""The page on a server with many models, and with a cache on disk."""

import re

from playwright.sync_api import expect

from tests.engine.disk_folders import private_cache, stored_files
from tests.many.routers import serving_many
from tests.serving import scripted_engine
from tests.serving.servers import serving, wait_until

CONFIG = """
[models.first]
model = "{model}"
max-tokens = 3

[models."<i>second</i>"]
model = "{model}"
max-tokens = 5
sleep-idle-seconds = 0.2
"""
SECOND = "<i>second</i>"


def test_models_are_chosen_loaded_and_unloaded(visit, generated, tmp_path):
    (tmp_path / "models.toml").write_text(CONFIG.format(model=generated("tiny")))
    options = {"engine": scripted_engine.MODULE, "env": {"SCRIPT_FOLDER": tmp_path}}
    with serving_many("--config", tmp_path / "models.toml", **options) as server:
        tab = visit(server.url)
        choice = tab.page.get_by_label("Model", exact=True)
        expect(choice.locator("option")).to_have_text([re.compile(r" \(not loaded\)$")] * 2)
        (tmp_path / "hold").touch()
        choice.select_option(SECOND)
        tab.send("Hello")
        expect(tab.reply).to_contain_text("Loading the model: loading weights 25%")
        (tmp_path / "hold").unlink()
        expect(tab.reply).to_contain_text("5 tokens")
        tab.wait()

        tab.view("Status")
        first, second = (tab.page.locator("#model-list li", has_text=name) for name in ("first", SECOND))
        expect(second.locator(".state")).to_have_text("Sleeping")
        (tmp_path / "refuse").write_text("the device is full")
        tab.button("Load first").press("Enter")
        expect(first).to_contain_text(re.compile("Failed.*device is full"))
        (tmp_path / "refuse").rename(tmp_path / "hold")
        tab.page.keyboard.press("Enter")  # the button keeps the focus as its row changes
        expect(first).to_contain_text("loading weights 25%")
        (tmp_path / "hold").unlink()
        expect(first.locator(".state")).to_have_text("Loaded")
        expect(tab.page.get_by_role("region", name="first")).to_contain_text("Memory plan")
        assert server.states() == {"first": "loaded", SECOND: "sleeping"}
        tab.button(f"Unload {SECOND}").click()
        expect(second.locator(".state")).to_have_text("Unloaded")

        tab.view("Chat")
        tab.page.reload()
        expect(choice).to_have_value(SECOND)
        choice.select_option("first")
        tab.ask("Again")
        expect(tab.reply).to_contain_text("3 tokens")
        assert server.states() == {"first": "loaded", SECOND: "unloaded"}


def test_tokens_from_disk_are_told_apart(visit, generated, tmp_path):
    flags = ["--cache-disk", "1G", "-c", 1024, "--parallel", 2, "--max-tokens", 4]
    with private_cache(tmp_path / "cache") as folder, serving(generated("tiny"), *flags) as server:
        tab = visit(server.url)
        tab.ask("You name rivers, and say where they rise. " * 4)
        wait_until(lambda: stored_files(folder, "states"), "the prompt to be stored")
        server.engine.kill()
        server.logged("the engine is running again")
        tab.button("Regenerate").click()
        expect(tab.reply).to_contain_text("from disk")
        restored = f"{server.metric('samebit_disk_cache_tokens_total'):.0f}"
        expect(tab.reply).to_contain_text(f"({restored} from disk)")
        tab.wait()
        tab.view("Bits")
        expect(tab.page.locator(".tokens [data-kind=disk]")).to_have_count(int(restored))
        expect(tab.page.locator(".legend")).to_contain_text(f"Disk cache{restored}")
        tab.view("Status")
        expect(tab.page.locator("#engines")).to_contain_text(f"Of those, from disk{restored}")

"""Drives the page in Chromium, as a reader would."""

import json
import shutil
from contextlib import contextmanager
from pathlib import Path

import psutil
from playwright.sync_api import expect, sync_playwright

from tests.deploy.programs import unavailable
from tests.serving.servers import is_gone, wait_until

PATIENCE = 120_000  # milliseconds
LAPTOP = {"viewport": {"width": 1280, "height": 800}}
PHONE = {"viewport": {"width": 390, "height": 780}, "is_mobile": True, "has_touch": True}
PROGRAMS = ("chromium-headless-shell", "chromium", "chromium-browser")  # the first opens no windows
CHAT = "**/v1/chat/completions"
STEADY = {"ignore_eos": True}  # or random weights would end whenever they liked

expect.set_options(timeout=PATIENCE)


@contextmanager
def chromium():
    if not (program := next(filter(None, map(shutil.which, PROGRAMS)), None)):
        unavailable("chromium is not installed")
    options = {"executable_path": program, "args": ["--disable-gpu"]}
    with sync_playwright() as playwright, playwright.chromium.launch(**options) as browser:
        yield browser


def child(server, module):
    """The server's one process that runs this module."""

    def find():
        children = psutil.Process(server.process.pid).children()
        return [each for each in children if not is_gone(each) and module in " ".join(each.cmdline())]

    return wait_until(find, module)[0]


@contextmanager
def paused(process):
    process.suspend()
    try:
        yield
    finally:
        if not is_gone(process):
            process.resume()


def conversation(turns, id="long"):
    """A stored conversation of (prompt, reply) pairs."""
    texts = [text for turn in turns for text in turn]
    messages = [
        {"id": f"m{at}", "parent": f"m{at - 1}" if at else None, "role": "user", "content": text}
        | ({"role": "assistant", "finish": "stop"} if at % 2 else {})
        for at, text in enumerate(texts)
    ]
    return {"version": 1, "id": id, "title": texts[0][:60], "messages": messages}


def export_of(*conversations):
    return {"format": "samebit-conversations", "version": 1, "conversations": list(conversations)}


class Tab:
    """`faults` collects script errors and breaches of the page's policy."""

    def __init__(self, context, url):
        self.page = page = context.new_page()
        self.faults, self.requests = [], []
        page.set_default_timeout(PATIENCE)
        page.on("pageerror", lambda error: self.faults.append(error.stack or error.message))
        page.on("console", self._note)
        page.on("request", lambda request: self.requests.append(request))
        self.prompt = page.get_by_role("textbox", name="Message", exact=True)
        self.prompts = page.locator("article.user .bubble")
        self.replies = page.locator("article.assistant")
        self.reply = self.replies.last
        self.answer = self.reply.locator("> .markdown")
        self.notice = page.locator("#notice")
        page.goto(url)

    def _note(self, message):
        if message.type == "error" and not message.text.startswith("Failed to load resource"):
            self.faults.append(message.text)

    def button(self, name, within=None):
        return (within or self.page).get_by_role("button", name=name, exact=True)

    def view(self, name):
        self.page.get_by_role("navigation").get_by_role("link", name=name).click()

    def sent(self, path="/v1/chat/completions"):
        return [json.loads(request.post_data) for request in self.requests if request.url.endswith(path)]

    def steer(self, **fields):
        """Adds fields to the page's later requests."""

        def add(route):
            route.continue_(post_data=json.dumps(json.loads(route.request.post_data) | STEADY | fields))

        self.page.unroute(CHAT)
        self.page.route(CHAT, add)

    def dictate(self, text):
        """A grammar with one sentence makes any model say it."""
        self.steer(guided_choice=[text], ignore_eos=False, max_tokens=len(text.encode()) + 100)

    def set(self, **settings):
        self.button("Settings").click()
        for name, value in settings.items():
            field = self.page.locator(f"#settings [name={name}]")
            (field.select_option if name == "thinking" else field.fill)(str(value))
        self.button("Done").click()

    def send(self, text):
        count = self.replies.count()
        self.prompt.fill(text)
        self.button("Send").click()
        expect(self.replies).to_have_count(count + 1)

    def wait(self):
        """Until the last reply has ended, and has been saved and rendered."""
        expect(self.button("Send")).to_be_visible()
        expect(self.reply).to_have_attribute("aria-busy", "false")
        expect(self.answer).not_to_have_attribute("aria-busy", "true")

    def ask(self, text):
        self.send(text)
        self.wait()

    def download(self, button):
        with self.page.expect_download() as started:
            button.click()
        return Path(started.value.path()).read_text()

    def export(self):
        return json.loads(self.download(self.button("Export", self.page.locator("#sidebar"))))

    def messages(self):
        """Those of the newest conversation, as they are stored."""
        return self.export()["conversations"][0]["messages"]

    def upload(self, content):
        data = content if isinstance(content, bytes) else json.dumps(content).encode()
        with self.page.expect_file_chooser() as chooser:
            self.button("Import").click()
        chooser.value.set_files({"name": "saved.json", "mimeType": "application/json", "buffer": data})

    def overflow(self):
        """The parts of the page that would have to be scrolled sideways."""
        wide = "nodes => nodes.filter(n => n.scrollWidth > n.clientWidth + 1).map(n => n.id || n.tagName)"
        return self.page.locator("html, #scroller, .sheet, dialog[open]").evaluate_all(wide)

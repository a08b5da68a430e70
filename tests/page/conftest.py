import pytest

from tests.page import paced_engine
from tests.page.browsing import LAPTOP, Tab, chromium
from tests.serving.servers import serving

# The generated models' own, with Qwen's way to open or skip a thought.
TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n"
    "<think>\n{% if not enable_thinking %}\n</think>\n\n{% endif %}{% endif %}"
)


@pytest.fixture(scope="package")
def server(generated, tmp_path_factory):
    template = tmp_path_factory.mktemp("page") / "template.jinja"
    template.write_text(TEMPLATE)
    flags = ["--alias", "tiny", "--draft", "mtp", "-c", 16384, "--parallel", 2, "--batch-tokens", 32]
    flags += ["--max-tokens", 24, "--chat-template-file", template]
    with serving(generated("tiny", draftable=True), *flags, engine=paced_engine.MODULE) as running:
        yield running


@pytest.fixture(scope="package")
def browser():
    with chromium() as running:
        yield running


@pytest.fixture
def visit(browser):
    """visit(url, **options) opens the page in a new browser profile, or in that of the tab `beside`."""
    tabs = []

    def open_tab(url, beside=None, **options):
        options = LAPTOP | {"reduced_motion": "reduce"} | options
        tabs.append(Tab(beside.page.context if beside else browser.new_context(**options), url))
        tabs[-1].steer()
        return tabs[-1]

    yield open_tab
    for context in {tab.page.context for tab in tabs}:
        context.close()
    assert [fault for tab in tabs for fault in tab.faults] == []


@pytest.fixture
def tab(visit, server):
    return visit(server.url)

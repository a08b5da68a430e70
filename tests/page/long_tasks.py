"""Measures the page's longest browser task while a long reply streams into a long chat.

The reply is recited through a real front end, in SmolLM2's tokens. Tasks are those of the page's main
thread in Chromium's trace, from Send until the reply is rendered. It exits with 1 if one is over the limit.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import expect

from tests.conftest import SMOLLM
from tests.page import reciting_engine
from tests.page.browsing import LAPTOP, Tab, chromium, conversation, export_of
from tests.serving.servers import serving

LIMIT = 100  # milliseconds
TASK = "ThreadControllerImpl::RunTask"


def sentence(n):
    return f"Step {n} reads the **next page** of `cache[{n}]`, and adds what it finds to the running sum. "


def function(n):
    return f'def step_{n}(rows, scale=1.5):\n    """Adds a page."""\n    return sum(rows) * scale + {n}\n\n'


def row(n):
    return f"| {n} | page `{n * 7}` | read from the cache |\n"


TABLE = "| Step | Page | Source |\n|--:|---|---|\n"


def section(n):
    points = "".join(f"- {sentence(n + k)}\n" for k in range(2))
    return (
        f"## Part {n}\n\n{sentence(n) * 3}\n\n{points}\n```python\n{function(n)}```\n\n{TABLE}{row(n) * 2}\n"
    )


# How each reply opens, and what it repeats. All but the first are one block, open from start to end.
REPLIES = {
    "mixed": ("", section),
    "code": ("```python\n", function),
    "list": ("", lambda n: f"{n + 1}. {sentence(n)}\n"),
    "table": (TABLE, row),
    "paragraph": ("", sentence),
    "thought": ("<think>\n", section),
}


def longest_tasks(trace):
    """The most milliseconds that one task took on the clock and on the CPU, and how many there were."""
    events = json.loads(trace)["traceEvents"]
    (mark,) = [event for event in events if event["name"] == "page"]
    ours = [event for event in events if (event["pid"], event["tid"]) == (mark["pid"], mark["tid"])]
    tasks = [event for event in ours if event["name"] == TASK and "dur" in event]
    return *(max(task.get(time, 0) for task in tasks) / 1000 for time in ("dur", "tdur")), len(tasks)


def measure(browser, server, args, name):
    with browser.new_context(**LAPTOP) as context:
        tab = Tab(context, server.url)
        turns = [(f"Question {n}. {sentence(n)}", section(n)) for n in range(args.turns)]
        tab.upload(export_of(conversation(turns)))
        tab.page.get_by_role("link", name="Question 0").click()
        expect(tab.answer.locator("table")).to_be_visible()
        tab.prompt.fill("Go on")
        browser.start_tracing(page=tab.page, categories=["toplevel", "blink.user_timing"])
        # Playwright's own queries would be tasks too, so the page is driven and watched from inside.
        tab.page.evaluate("""async () => {
          performance.mark("page");
          const pause = () => new Promise(done => setTimeout(done, 200));
          const list = document.getElementById("messages");
          document.getElementById("send").click();
          do {
            await pause();
            list.lastChild.querySelector(".thinking:not([hidden])")?.setAttribute("open", "");
          } while (list.lastChild.ariaBusy == "true" || list.lastChild.querySelector("[aria-busy=true]"));
          await pause();
        }""")
        trace = browser.stop_tracing()
        expect(tab.reply.locator(".stats")).to_contain_text(f"{args.tokens:,} tokens")
        assert tab.reply.locator("strong, code").count() and not tab.faults, tab.faults
    if args.traces:
        (args.traces / f"{name}.json").write_bytes(trace)
    return longest_tasks(trace)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replies", nargs="+", choices=REPLIES, default=list(REPLIES))
    parser.add_argument("--turns", type=int, default=200)
    parser.add_argument("--tokens", type=int, default=20_000)
    parser.add_argument("--rate", type=float, default=500, help="the most tokens a second")
    parser.add_argument("--cpu", action="store_true", help="judge by CPU time, as on a busy machine")
    parser.add_argument("--traces", type=Path, metavar="FOLDER", help="keep the traces")
    args = parser.parse_args()
    worst = 0
    with tempfile.TemporaryDirectory() as folder, chromium() as browser:
        recital = Path(folder) / "tokens.json"
        env = {"RECITAL": recital, "RECITAL_RATE": args.rate}
        with serving(SMOLLM, "-c", 2**20, engine=reciting_engine.MODULE, env=env) as server:
            print(f"{'Reply':10} {'Tasks':>7} {'Longest, ms':>12} {'Most CPU, ms':>13}")
            for name in args.replies:
                opening, part = REPLIES[name]
                text = opening + "".join(map(part, range(args.tokens // 10)))
                recital.write_text(
                    json.dumps(server.post("/tokenize", content=text)["tokens"][: args.tokens])
                )
                clock, cpu, tasks = measure(browser, server, args, name)
                print(f"{name:10} {tasks:7} {clock:12.0f} {cpu:13.0f}", flush=True)
                worst = max(worst, cpu if args.cpu else clock)
    return int(worst > LIMIT)


if __name__ == "__main__":
    sys.exit(main())

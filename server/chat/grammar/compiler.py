"""Compiles grammars to see whether they can be. Run as a script, it does so for its parent, a line each.

llguidance's compiler recurses along chains of rules and references, and a long enough chain overflows the
stack and kills the process. The script has a small stack, so that what passes there is safe in the engine.
"""

from __future__ import annotations

import json
import re
import sys
import threading

SMALL_STACK = 2 * 2**20


def compile_fault(grammar: str) -> str:
    """Every limit here is on size or on counted work, so the answer depends on the grammar alone."""
    from llguidance import LLMatcher

    failed, messages = LLMatcher.validate_grammar_with_warnings(grammar)
    if not failed:
        return ""
    # Drop the position, and the lines quoted from a grammar that the client did not write.
    lines = [line for line in messages[0].splitlines() if not re.match(r"\s*(\d+ )?\|", line)]
    return re.sub(r"at \d+\(\d+\): ", "", " ".join(" ".join(lines).split())).rstrip(" ^")[:300]


def _main() -> None:
    import resource
    from concurrent.futures import ThreadPoolExecutor

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    threading.stack_size(SMALL_STACK)
    with ThreadPoolExecutor(1) as small_stack:
        for grammar in map(json.loads, sys.stdin):
            print(json.dumps(small_stack.submit(compile_fault, grammar).result()), flush=True)


if __name__ == "__main__":
    _main()

"""The real engine, slowed while it has a long job, so that no machine ends one before a test has looked."""

import sys
import time

from samebit.engine import process
from samebit.engine.core import Engine
from samebit.engine.protocol import Submit

MODULE = "tests.page.paced_engine"
LONG = 2000  # tokens
PAUSE = 0.04  # seconds for each step

long_jobs = set()
handle, step = Engine.handle, Engine.step


def noting(engine, command):
    if isinstance(command, Submit) and len(command.job.prompt) + command.job.max_tokens > LONG:
        long_jobs.add(command.id)
    handle(engine, command)


def paced(engine, *arguments):
    report = step(engine, *arguments)
    if any(output.id in long_jobs for output in report.outputs):
        time.sleep(PAUSE)
    return report


if __name__ == "__main__":
    Engine.handle, Engine.step = noting, paced
    sys.exit(process.main())

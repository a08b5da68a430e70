"""`with_engine.py MODULE ARGUMENTS...` is `samebit ARGUMENTS...` with MODULE as the engine process."""

import os
import sys
from pathlib import Path

from samebit.server.cli.main import main
from samebit.server.serving import engine_process

if __name__ == "__main__":
    root = str(Path(__file__).resolve().parents[2])
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [root, os.environ.get("PYTHONPATH")]))
    engine_process.ENGINE_COMMAND[-1] = sys.argv[1]
    sys.exit(main(sys.argv[2:]))

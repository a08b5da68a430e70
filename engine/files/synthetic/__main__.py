"""Write a GGUF file with a real model's shapes and seeded random weights."""

import argparse
from pathlib import Path

from ....kernels.errors import SamebitError
from . import SHAPES, write_assistant, write_mmproj, write_model


def main() -> None:
    parser = argparse.ArgumentParser(prog=f"python -m {__package__}", description=__doc__)
    parser.add_argument("shape", type=str.lower, choices=SHAPES)
    parser.add_argument("out", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--draftable", action="store_true", help="make the MTP head right about 60%% of the time"
    )
    parser.add_argument("--mmproj", type=Path, metavar="FILE", help="also write its vision tower there")
    parser.add_argument("--assistant", type=Path, metavar="FILE", help="also write Gemma 4's drafter there")
    args = parser.parse_args()
    if args.seed < 0:
        parser.error("--seed cannot be negative")
    try:
        if args.assistant:
            write_assistant(args.shape, args.assistant, args.seed)
        write_model(args.shape, args.out, args.seed, args.draftable, sees=bool(args.mmproj))
        if args.mmproj:
            write_mmproj(args.shape, args.mmproj, args.seed)
    except SamebitError as error:
        raise SystemExit(str(error)) from error


if __name__ == "__main__":
    main()

"""Prints the declared.h that kernels include: `python -m samebit.kernels.headers cpu`, or `gpu`."""

import argparse

from .cpu.header import header as cpu_header
from .gpu.header import header as gpu_header

HEADERS = {"cpu": cpu_header, "gpu": gpu_header}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("backend", choices=HEADERS)
    print(HEADERS[parser.parse_args().backend](), end="")

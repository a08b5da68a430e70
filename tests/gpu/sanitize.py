"""Runs a small case of every kernel under compute-sanitizer: python -m tests.gpu.sanitize [CHECK...]"""

import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path

TOOLS = ("synccheck", "memcheck", "racecheck")
CASES = (
    "add-rows-2816+pair",
    "cap-logits-30",
    "embed-Q4_K",
    "project-mixed-delta",
    "project-mixed-floats",
    "project-IQ2_XS",
    "project-heads-Q5_0",
    "feed-forward-Q4_K-Q4_K-Q6_K",
    "feed-forward-IQ3_S-Q5_K-Q5_0",
    "experts-Q4_K-Q4_K-Q6_K",
    "experts-F16-F16-F16",
    "experts-scaled-Q4_K",
    "experts-scaled-F16",
    "normalize-192",
    "hidden-ring",
    "convolve",
    "inject-192",
    "attention-4over2x256-f16-f16-window100-images",
    "attention-4over1x128-q8_0-q8_0-window48-ahead",
    "attention-4over2x256-f16-f16-gated",
    "attention-7over1x128-q8_0-f16",
    "attention-20over1x576-f16-f16",
    "attention-8over1x64-f16-f16-window37-sinks-yarn",
    "delta-net-6over2-3drafts",
    "mamba-6over2-3drafts",
    "sample-1001",
    "draft-input",
    "draft-head",
    "streams-3x32",
    "ring-convolve-4by3",
    "choose-blocks-5x32",
    "sparse-attention-4over2x64-q8_0-q8_0-top5-from1",
    "encoder-patches",
    "encoder-rows",
    "encoder-averages",
    "encoder-attention-4x72",
    "long-attention-4103-4over1x128-f16-f16-gated",
)
TESTS = {"test_resident_products.py": ("resident_product", "mixed_product")}  # kernels that no check takes


def arguments_for(case):
    if case in TESTS:
        return ["pytest", "-q", "-m", "slow", "--device", "cuda", Path(__file__).with_name(case)]
    return ["tests.rocm.checking", case, "cuda"]


def is_clean(tool, case):
    sanitizer = ["compute-sanitizer", "--tool", tool, "--error-exitcode", "1", "--print-limit", "3"]
    command = [*sanitizer, sys.executable, "-m", *arguments_for(case)]
    began, done = time.monotonic(), subprocess.run(command, capture_output=True, text=True)
    lines = (done.stdout + done.stderr).splitlines()
    shown = "\n".join(lines[:40] if done.returncode else lines[-1:])
    print(f"{tool} {case}, {time.monotonic() - began:.0f} s: {shown}", flush=True)
    return done.returncode == 0


if __name__ == "__main__":
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        results = list(pool.map(lambda run: is_clean(*run), product(TOOLS, sys.argv[1:] or (*CASES, *TESTS))))
    sys.exit(not all(results))

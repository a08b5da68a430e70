"""The op checks, as machine code from two compilers. Nearly all of the time goes into compiling.

The rest of the checks: `python -m tests.rocm.run pytest tests/kernels --device rocm`.
"""

import os
import re
import subprocess
import sys

import pytest

from samebit.kernels.gpu.compiler.source import HIP
from samebit.kernels.memory import TENSOR_TYPES
from tests.gpu import sanitize
from tests.rocm.checking import CHECKS, kernels_of, run_check
from tests.rocm.toolchain import HERE

# Checks that share kernels run in one test, so that parallel workers do not both compile them.
BY_HIPRTC = [
    *((f"embed-{kind.name}", f"project-{kind.name}") for kind in TENSOR_TYPES),
    ("project-mixed-floats", "project-mixed-router", "project-narrow", "project-scaled"),
    ("project-large", "project-mixed-delta"),
    (
        "feed-forward-Q4_K-Q4_K-Q6_K",
        "feed-forward-F16-F16-F16",
        "feed-forward-IQ3_S-Q5_K-Q5_0",
        "feed-forward-scaled",
    ),
    ("experts-Q4_K-Q4_K-Q6_K", "experts-2000-rows", "experts-scaled-Q4_K"),
    ("experts-F16-F16-F16", "experts-scaled-F16"),
    ("normalize-192", "normalize-5120", "angles-0", "angles-1000000", "hidden-ring", "convolve"),
    (
        "attention-4over2x256-f16-f16-gated",
        "attention-handoff",
        "long-attention-1031-16over8x256-f16-f16-gated",
    ),
    ("attention-9over3x64-f16-f16",),
    ("attention-7over1x128-q8_0-f16",),
    ("attention-2over1x64-f16-f16-window150",),
    ("attention-4over1x128-q8_0-q8_0-window48-ahead",),
    (
        "attention-8over1x64-f16-f16-window37-sinks-yarn",
        "long-attention-2216-8over1x64-f16-f16-window37-sinks-yarn",
    ),
    ("attention-2over2x32-f16-q8_0",),
    ("attention-16over1x96-f16-f16",),
    ("delta-net-6over2-3drafts", "delta-net-4over2-15drafts"),
    ("sample-1001", "sample-248320"),
    ("encoder-patches", "encoder-rows", "encoder-attention-4x72", "encoder-attention-4x72-huge"),
    ("encoder-attention-3x64", "encoder-attention-1x128"),
]
# What only some families need.
SLOW_BY_HIPRTC = [
    ("draft-input", "draft-head"),
    ("encoder-averages", "encoder-attention-12x32"),
    ("angles-3-axes", "inject-192", "attention-4over2x256-f16-f16-window100-images"),
    ("attention-8over1x512-f16-f16-kv",),
    ("attention-2over2x64-f16-f16-gated-unturned",),
    ("long-attention-3076-2over1x256-q8_0-q8_0-window1024-kv",),
    ("long-attention-1071-4over1x512-q8_0-q8_0-window300-sinks",),
    ("attention-20over1x576-f16-f16", "long-attention-771-3over1x576-q8_0-q8_0"),
    ("project-heads-Q5_0", "project-heads-F16", "angles-ahead-heated"),
    ("experts-10-of-512",),
    ("delta-net-4over2-grouped", "delta-net-2over1-sigmoid"),
    ("mamba-6over2-3drafts", "mamba-1over1-0drafts", "mamba-2over2-15drafts", "mamba-8over1-handoff"),
    ("streams-4x1184", "streams-handoff", "ring-convolve-4by3", "ring-convolve-3by1-gated"),
    ("choose-blocks-4x128", "choose-blocks-5x32", "choose-blocks-537-exactly"),
    (
        "sparse-attention-12over1x256-f16-f16-top6",
        "sparse-attention-4over2x64-q8_0-q8_0-top5-from1",
        "sparse-attention-3over1x32-q8_0-f16-top70",
    ),
    ("add-rows-2816", "add-rows-2816+pair", "add-rows-3x96", "cap-logits-30"),
    (
        "activate-96-gelu",
        "activate-96-sigmoid",
        "feed-forward-96-gelu-Q8_0",
        "feed-forward-96-gelu-large-F16",
    ),
    ("experts-288-clamped-MXFP4", "experts-288-clamped-F16", "experts-288-clamped-scaled-Q8_0-F32"),
    ("experts-scaled-NVFP4",),
    ("experts-288-relu-Q5_0-Q8_0", "experts-288-relu-large-F16", "experts-288-relu-scaled-Q8_0"),
    ("experts-288-beside-Q8_0",),
    ("experts-288-gelu-large-F16", "experts-288-sigmoid-Q8_0"),
]
BY_CLANG = [
    "project-Q6_K",
    "experts-F16-F16-F16",
    "attention-4over1x256-q8_0-q8_0-gated",
    "delta-net-6over2-3drafts",
    "sample-1001",
]
WITHOUT_DOTS = [
    "project-mixed-delta",
    "feed-forward-Q4_K-Q4_K-Q6_K",
    "experts-Q4_K-Q4_K-Q6_K",
    pytest.param("project-heads-Q5_0", marks=pytest.mark.slow),
    pytest.param("experts-288-clamped-MXFP4", marks=pytest.mark.slow),
]
ON_GFX12 = ["project-Q4_K", "project-BF16", "attention-9over3x64-f16-f16", "encoder-attention-4x72-huge"]

NVIDIA_ALONE = ("arrange", "staged_product", "resident_product", "mixed_product", "walked_product", "join")

# Macros that set a size or a mix of types, where the others choose between different code.
SIZES = {
    "COLUMNS",
    "FOURS",
    "TAP_COUNT",
    "PICKS_IN_FLIGHT",
    "GROUP",
    "ROTATED",
    "SHARED_BYTES",
    "TURNS",
    "VOCABULARY",
    "LOG_LENGTH",
    "RING_LENGTH",
    "STORE_PERIOD",
    "HEADS",
    "KEY_HEADS",
    "VALUE_HEADS",
    "TYPES",
}


def assert_passes(name):
    outcome = run_check(name)
    assert outcome.passed, (name, outcome)
    return outcome.digest


@pytest.mark.parametrize("names", BY_HIPRTC, ids="+".join)
def test_compiled_by_hiprtc(rocm, golden, names):
    for name in names:
        golden.check("emulated-gfx1151", name, assert_passes(name))


@pytest.mark.slow
@pytest.mark.parametrize("names", SLOW_BY_HIPRTC, ids="+".join)
def test_other_families_ops_compiled_by_hiprtc(rocm, golden, names):
    test_compiled_by_hiprtc(rocm, golden, names)


@pytest.mark.parametrize("name", WITHOUT_DOTS)
def test_wmma_alone_gives_the_same_bits(rocm, golden, monkeypatch, name):
    """Matrices as small as the checks' take few tokens with dots, but real models' mostly do not."""
    monkeypatch.setattr("samebit.kernels.gpu.probes.dots_match_wmma", lambda device: False)
    golden.check("emulated-gfx1151", name, assert_passes(name))


@pytest.mark.parametrize("name", BY_CLANG)
def test_compiled_by_clang(clang_env, name):
    command = [sys.executable, "-m", "tests.rocm.checking", name]
    subprocess.run(command, env=os.environ | clang_env, cwd=HERE.parents[1], check=True)


@pytest.mark.parametrize("name", ON_GFX12)
def test_the_wmma_layouts_of_gfx12(rocm, golden, monkeypatch, name):
    monkeypatch.setenv("HIP_STANDIN", "arch=gfx1201")
    golden.check("emulated-gfx1201", name, assert_passes(name))


def entries():
    sources = [path.read_text() for path in HIP.rglob("*.h*") if path.name != "probes.hip"]
    return set(re.findall(r"^\w*KERNEL\w*\(.*?\)\s+(\w+)\(", "\n".join(sources), re.MULTILINE))


def test_the_chosen_checks_reach_every_kernel_and_route():
    def routes(kernels):
        return {(k.entry, name, value) for k in kernels for name, value in k.defines if name not in SIZES}

    kernels = {name: kernels_of(name) for name in CHECKS}
    chosen = set().union(*(kernels[name] for names in BY_HIPRTC + SLOW_BY_HIPRTC for name in names))
    assert routes(set().union(*kernels.values())) - routes(chosen) == set()

    unreached = entries() - {kernel.entry for kernel in chosen}
    assert unreached == {"repack", *NVIDIA_ALONE}  # every load runs the first


def test_the_sanitizers_cases_reach_every_kernel():
    reached = {kernel.entry for name in sanitize.CASES for kernel in kernels_of(name, "sm_90")}
    assert entries() - reached.union(*sanitize.TESTS.values()) == {"repack"}

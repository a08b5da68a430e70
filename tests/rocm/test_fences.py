"""No kernel relies on a fence between workgroups, whose loss neither an executor nor an H100 need show.

The executor refuses code that holds such a fence, and faults when one workgroup reads what another
wrote in the same launch (test_executor.py). These tests reach the code that it never runs.
"""

import re

from samebit.engine.files.synthetic import write_header_only
from samebit.engine.options import EngineOptions
from samebit.engine.startup.programs import programs_for
from samebit.kernels.gpu.compiler.source import HIP
from samebit.kernels.gpu.report import launches_for

WIDE_FENCE = re.compile(
    r"(?<!wgmma\.)\bfence\.(?!proxy\.async\.shared::cta)|"  # those two stay within a workgroup
    r'__threadfence|membar|"agent"|amdgcn_fence\([^)]*""|grid_sync|\.(acquire|release)\.'
)


def test_no_source_for_either_vendor_asks_for_one():
    sources = {path.name: path.read_text() for path in HIP.rglob("*.h*")}
    assert "port.h" in sources
    assert [name for name, text in sources.items() if WIDE_FENCE.search(text)] == []


def test_the_machine_code_of_a_full_size_model_holds_none(gpu, tmp_path):
    write_header_only("35b-a3b", tmp_path / "model.gguf")
    programs = programs_for(EngineOptions(model=str(tmp_path / "model.gguf")), "rocm")
    kernels = {launch.kernel for launch in launches_for(gpu.device.gpu, programs)}
    gpu.device.kernels.load(kernels)
    assert {"product", "attend", "merge_attention", "delta_net", "choose_token"} <= {
        kernel.entry for kernel in gpu.device.kernels.functions
    }

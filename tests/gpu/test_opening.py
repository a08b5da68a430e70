"""What users are told when a GPU cannot be used, and what each driver finds when it can."""

import os
import shlex
import subprocess
import sys
import tomllib
from contextlib import closing
from pathlib import Path

import pytest

from samebit.kernels.errors import DeviceError, DeviceUnavailable
from samebit.kernels.gpu import bindings
from samebit.kernels.gpu.backend import open_gpu
from samebit.kernels.gpu.drivers import hip
from samebit.kernels.memory import Region
from tests.serving.servers import ROOT

GIB = 1 << 30
OPEN = """
import sys
from samebit.kernels.errors import SamebitError
from samebit.kernels.gpu.backend import open_gpu
try:
    gpu = open_gpu(sys.argv[1])
    print(gpu.description, gpu.memory().total, gpu.read_bandwidth() > 0)
    gpu.close()
except SamebitError as error:
    print(type(error).__name__, error)
"""


def opened(kind, first="", **variables):
    """What a new process says, since a process keeps the first library that it loads."""
    command = [sys.executable, "-c", first + OPEN, kind]
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, check=True)
    assert done.stderr == ""
    (line,) = done.stdout.splitlines()
    return line


@pytest.fixture
def stand_in(rocm, monkeypatch, tmp_path):
    """Sets what the runtime reports. The system's files are those of `tmp_path`."""
    for name in ("KFD", "DXG", "DRM", "MEMINFO"):
        monkeypatch.setattr(hip, name, tmp_path / name)
    monkeypatch.setattr(hip.platform, "release", lambda: "6.18.4-generic")
    return lambda settings: monkeypatch.setenv("HIP_STANDIN", settings)


@pytest.mark.parametrize("kind", ["rocm", "cuda"])
def test_missing_bindings_give_a_command_that_installs_the_extra(kind):
    line = opened(kind, first=f"import sys; sys.modules[{kind!r}] = None")
    assert line.startswith("DeviceUnavailable") and "is not installed" in line
    command = line.split("`")[1]
    extra = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"][kind]
    assert shlex.split(command)[-len(extra) :] == extra
    pytest.importorskip(f"{kind}.bindings")  # then the command has nothing to fetch
    subprocess.run(f"{command} --dry-run --no-index", shell=True, check=True, capture_output=True)


def test_an_environment_without_pip_is_told_to_use_uv(monkeypatch):
    monkeypatch.setattr(bindings, "find_spec", lambda name: None)
    assert bindings.install_command("a<2") == f"`uv pip install --python {shlex.quote(sys.executable)} 'a<2'`"


def test_no_rocm_library(rocm_env, tmp_path):
    line = opened("rocm", ROCM_PATH=str(tmp_path))
    if "libamdhip64" not in line:
        pytest.skip("the system's loader has a ROCm of its own")
    assert line.startswith("DeviceUnavailable ROCm's libamdhip64.so was not found; install ROCm with `")


@pytest.mark.parametrize(
    ("kind", "name"), [("rocm", "libamdhip64.so"), ("rocm", "libhiprtc.so"), ("cuda", "libcuda.so.1")]
)
def test_a_library_that_will_not_load_gives_the_loaders_reason(rocm_env, tmp_path, kind, name):
    """It needs a symbol version that the library beside it lacks, as with a libstdc++ that is too old."""
    pytest.importorskip(f"{kind}.bindings")
    lib = tmp_path / "lib"
    lib.mkdir()

    def link(source, output, *flags):
        command = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", lib / output, *flags]
        subprocess.run(command, input=source, text=True, check=True)

    def support(version):
        (tmp_path / "versions").write_text(version + " { global: *; };")
        link("void help(void) {}", "libsupport.so", f"-Wl,--version-script={tmp_path}/versions")

    support("CXXABI_1.3.15")
    link("void help(void); void use(void) { help(); }", name, f"-L{lib}", "-lsupport", f"-Wl,-rpath,{lib}")
    support("CXXABI_1.3.13")
    if name == "libhiprtc.so":
        (lib / "libamdhip64.so").symlink_to(f"{rocm_env['ROCM_PATH']}/lib/libamdhip64.so")
    line = opened(kind, ROCM_PATH=str(tmp_path), LD_LIBRARY_PATH=str(lib), HIP_STANDIN="")
    assert f"{name} could not be loaded (" in line and "CXXABI_1.3.15' not found" in line


def test_no_kernel_driver(stand_in):
    stand_in("arch=")
    with pytest.raises(DeviceUnavailable, match=r"no AMD GPU was found.*load the amdgpu driver"):
        open_gpu("rocm")


def test_wsl_is_not_told_to_load_amdgpu(stand_in, monkeypatch):
    stand_in("arch=")
    monkeypatch.setattr(hip.platform, "release", lambda: "6.6.87.2-microsoft-standard-WSL2")
    with pytest.raises(DeviceUnavailable, match=r"WSL's .*DXG does not exist.*Windows driver"):
        open_gpu("rocm")
    hip.DXG.touch()
    with pytest.raises(DeviceUnavailable, match=r"behind WSL's .*librocdxg"):
        open_gpu("rocm")


def test_no_gpu_behind_the_kernel_driver(stand_in):
    stand_in("arch=")
    hip.KFD.touch()
    with pytest.raises(DeviceUnavailable, match=r"sees no AMD GPU \(hipErrorNoDevice\).*rocminfo"):
        open_gpu("rocm")


def test_no_permission(stand_in, monkeypatch):
    stand_in("arch=")
    hip.KFD.touch(mode=0)
    if os.getuid() == 0:  # no mode stops root
        monkeypatch.setattr(os, "access", lambda path, mode: False)
    with pytest.raises(DeviceUnavailable, match=r"no permission to use .*usermod -aG render.*--group-add \d"):
        open_gpu("rocm")


def test_an_unsupported_target_is_named(stand_in):
    stand_in("arch=gfx1030")
    with pytest.raises(DeviceUnavailable, match=r"unsupported target gfx1030.*gfx1151.*--device cpu"):
        open_gpu("rocm")


@pytest.mark.parametrize("gpus", ["gfx1030,gfx1151:xnack-", "gfx1151,gfx1100", "gfx1103,gfx1151"])
def test_the_first_supported_gpu_is_chosen_unless_it_is_small(stand_in, gpus):
    stand_in(f"arch={gpus}")
    with closing(open_gpu("rocm", graphs=False)) as gpu:
        assert "(gfx1151, 40 compute units, HIP " in gpu.description
        assert gpu.description.endswith("direct launches)")


@pytest.mark.parametrize(
    ("integrated", "carve_out", "shared"), [(1, GIB // 2, True), (1, 8 * GIB, False), (0, 0, False)]
)
def test_memory_that_the_host_shares_is_limited_by_the_host(stand_in, integrated, carve_out, shared):
    stand_in(f"memory={8 * GIB} integrated={integrated}")
    hip.MEMINFO.write_text(f"MemTotal: {32 * GIB // 1024} kB\nMemAvailable:   {3 * GIB // 1024} kB\n")
    (hip.DRM / "card1" / "device").mkdir(parents=True)
    (hip.DRM / "card1" / "device" / "mem_info_vram_total").write_text(f"{carve_out}\n")
    with closing(open_gpu("rocm", graphs=False)) as gpu:
        memory = gpu.memory()
    assert (memory.total, memory.shared_with_host) == (8 * GIB, shared)
    assert memory.free == pytest.approx(3 * GIB if shared else 8 * GIB, rel=0.01)


def test_out_of_memory_on_an_apu_names_the_gtt_limit(stand_in):
    stand_in(f"memory={GIB}")
    with (
        closing(open_gpu("rocm", graphs=False)) as gpu,
        pytest.raises(DeviceError, match=r"2,048 MiB.*amd-ttm"),
    ):
        gpu.allocate([Region("weights", 2 * GIB)])


@pytest.mark.parametrize(
    ("reports", "expected"),
    [
        ({}, f"Idle (sm_90, 132 compute units, CUDA 13.0, graphs) {8 * GIB} True"),
        ({"MAJOR": 8}, "DeviceUnavailable unsupported target sm_80"),
        ({"VERSION": 12040}, "DeviceUnavailable NVIDIA's driver only has CUDA 12.4; install"),
        ({"INIT_STATUS": 100}, "DeviceUnavailable no NVIDIA GPU was found (CUDA_ERROR_NO_DEVICE)"),
    ],
)
def test_the_cuda_driver_against_an_idle_library(tmp_path, reports, expected):
    pytest.importorskip("cuda.bindings")
    macros = {"MAJOR": 9, "VERSION": 13000, "INIT_STATUS": 0} | reports
    source, library = Path(__file__).with_name("idle_cuda.c"), tmp_path / "libcuda.so.1"
    flags = [f"-D{name}={value}" for name, value in macros.items()]
    subprocess.run(["cc", "-shared", "-fPIC", *flags, source, "-o", library], check=True)
    assert opened("cuda", LD_LIBRARY_PATH=str(tmp_path)).startswith(expected)

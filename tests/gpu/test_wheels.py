"""ROCm as AMD's wheels lay it out: in a package, with one versioned name for each library and no links."""

import os
import shutil
import subprocess
import sys

import pytest

from samebit.kernels.gpu import libraries
from samebit.kernels.gpu.compiler.rtc import _behind_hiprtc
from tests.gpu.test_opening import opened
from tests.rocm.toolchain import rocm_root

# The one call of AMD's `rocm` package that hip-python makes.
ROCM_SDK = """
from pathlib import Path

def find_libraries(name):
    folder = Path(__file__).parent / "_rocm_sdk_core" / "lib"
    if not (found := sorted(folder.glob(f"lib{name}.so*"))):
        raise FileNotFoundError(f"no {name} in {folder}")
    return found[:1]
"""
IDENTITY = "from samebit.kernels.gpu.compiler.rtc import compiler_version as v; print(v('amd'))"


@pytest.fixture
def wheels(rocm_env, tmp_path):
    """Their library folder, and an environment that has them, an empty cache and no other ROCm."""
    lib, real = tmp_path / "_rocm_sdk_core" / "lib", rocm_root() / "lib"
    lib.mkdir(parents=True)
    (tmp_path / "rocm_sdk.py").write_text(ROCM_SDK)
    shutil.copy(f"{rocm_env['ROCM_PATH']}/lib/libamdhip64.so", lib / "libamdhip64.so.7")
    shutil.copy(real / "libhiprtc.so", lib / "libhiprtc.so.7")
    for library in real.glob("*.so.*"):  # what those two need, by the names that they ask for
        if not library.name.startswith(("libamdhip64", "libhiprtc.so")):
            (lib / library.name).symlink_to(library)
    path = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))
    nowhere, cache = str(tmp_path / "absent"), str(tmp_path / "cache")
    return lib, {"PYTHONPATH": path, "ROCM_PATH": nowhere, "SAMEBIT_CACHE": cache, "HIP_STANDIN": ""}


def test_the_runtime_and_the_compiler_are_found_and_work(wheels):
    _, env = wheels
    assert opened("rocm", **env | {"HIP_STANDIN": "memory=1000000"}).endswith("graphs) 1000000 True")


def test_a_damaged_wheel_is_named(wheels):
    lib, env = wheels
    (lib / "libamdhip64.so.7").unlink()
    assert f"libamdhip64.so could not be loaded (no amdhip64 in {lib})" in opened("rocm", **env)


def library(path, source, *flags):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    command = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", path, *flags]
    subprocess.run(command, input=source, text=True, check=True)
    return path


def test_an_upgrade_under_the_same_names_is_another_compiler(wheels):
    lib, env = wheels

    def identity():
        return subprocess.check_output([sys.executable, "-c", IDENTITY], env=os.environ | env, text=True)

    before = identity()
    (lib / "libhiprtc.so.7").touch()
    assert identity() == before
    library(lib / "libamd_comgr.so.3", "int release = 2;")
    with_new_comgr = identity()
    library(lib / "libhiprtc.so.7", "int hiprtcVersion(int* major, int* minor) { return *minor = 0; }")
    assert len({before, with_new_comgr, identity()}) == 3


def test_llvm_counts_as_part_of_the_compiler(tmp_path):
    llvm = library(tmp_path / "llvm/lib/libLLVM.so.23", "int llvm;", "-Wl,-soname,libLLVM.so.23")
    library(tmp_path / "llvm/lib/libLLVM.so.19", "int unused;")
    comgr = library(tmp_path / "libamd_comgr.so.3", "int comgr;", "-Wl,--no-as-needed", "-xnone", llvm)
    assert _behind_hiprtc(tmp_path) == {comgr, llvm}


@pytest.mark.parametrize("style", ["sha1", "none"])
def test_builds_differ_with_or_without_a_build_id(tmp_path, style):
    first, again, other = (
        libraries.build_id(library(tmp_path / "lib.so", f"int n = {n};", f"-Wl,--build-id={style}"))
        for n in (1, 1, 2)
    )
    assert first == again != other


def test_the_driver_is_known_by_its_module_and_its_runtime(rocm, tmp_path, monkeypatch):
    monkeypatch.setattr(libraries, "MODULES", tmp_path)
    (tmp_path / "amdgpu").mkdir()
    (tmp_path / "amdgpu" / "version").write_text("6.16.6\n")
    (runtime,) = libraries.loaded("libamdhip64.so")
    assert f"amdgpu 6.16.6, {runtime.name} {libraries.build_id(runtime)[:12]}" in libraries.driver_identity()

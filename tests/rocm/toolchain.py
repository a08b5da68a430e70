"""Finds or installs the compilers, and builds the stand-in runtime beside them."""

import os
import platform
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

from filelock import FileLock

from samebit.kernels.storage import digest, replacing

HERE = Path(__file__).resolve().parent
TOOLS = HERE.parents[1] / ".tools"
CONDA_PACKAGE = "hip-runtime-amd=6.3.3"
CLANG = "clang-22"
FLAGS = (
    *("-std=c++20", "-O2", "-ftree-vectorize", "-fvect-cost-model=dynamic", "-march=native"),
    *("-ffp-contract=off", "-fno-trapping-math", "-fno-math-errno", "-fwrapv", "-fno-strict-aliasing"),
    *("-fPIC", "-fvisibility=hidden", "-Wall", "-Wno-psabi"),
    *(["-mprefer-vector-width=512"] if platform.machine() == "x86_64" else []),
)


class Unavailable(Exception):
    """A tool is missing. The message says which, and how to get it."""


def _run(*command):
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{' '.join(map(str, command))} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def _program(name, cure):
    if path := shutil.which(name):
        return path
    raise Unavailable(f"{name} is not installed; {cure}")


def _lock(name):
    TOOLS.mkdir(exist_ok=True)
    return FileLock(TOOLS / f"{name}.lock")


@cache
def rocm_root():
    """An installed ROCm, or else conda-forge's."""
    for folder in (os.environ.get("ROCM_PATH"), os.environ.get("ROCM_HOME"), "/opt/rocm"):
        # Going through the compiler's library finds the real one behind a stand-in too.
        if folder and (library := Path(folder) / "lib" / "libamd_comgr.so").exists():
            return library.resolve().parents[1]
    root = TOOLS / "rocm"
    with _lock("rocm"):
        if not (root / "conda-meta" / "complete").exists():
            micromamba = _program("micromamba", "nor is ROCm: install either, or set ROCM_PATH")
            shutil.rmtree(root, ignore_errors=True)
            try:
                _run(micromamba, "create", "-y", "-q", "-p", root, "-c", "conda-forge", CONDA_PACKAGE)
            except RuntimeError as error:
                raise Unavailable(f"ROCm is not installed, and {error}") from error
            (root / "conda-meta" / "complete").touch()
    return root


@cache
def _compiler():
    """g++, and a text that changes with its version and with what `native` means here."""
    path = _program("g++", "it builds the executor")
    return path, _run(path, *FLAGS, "-dM", "-E", "-x", "c++", os.devnull)


def _compile(source, headers):
    compiler, identity = _compiler()
    path = (
        TOOLS / "objects" / f"{source.stem}-{digest(identity, *FLAGS, headers, source.read_bytes())[:16]}.o"
    )
    if not path.exists():
        with replacing(path) as partial:
            _run(compiler, *FLAGS, "-c", source, "-o", partial)
    return path


def _mirror(lib, libraries, but):
    """hiprtc looks for its other libraries beside the name that it was loaded by."""
    lib.mkdir(parents=True)
    for library in libraries.glob("*.so*"):
        if not library.name.startswith(but):
            (lib / library.name).symlink_to(library)


def _objects(folder):
    """Of a folder, which may include the executor's headers."""
    included = sorted({*HERE.glob("executor/*.h"), *HERE.glob(f"{folder}/*.h")})
    headers = digest(*map(Path.read_bytes, included))
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return list(pool.map(lambda source: _compile(source, headers), sorted(HERE.glob(f"{folder}/*.cpp"))))


def _link(objects, library):
    libraries = rocm_root() / "lib"
    comgr = (libraries / "libamd_comgr.so", f"-Wl,-rpath,{libraries}")
    _run(_compiler()[0], "-shared", *objects, *comgr, "-o", library)


@cache
def stand_in_root():
    """A ROCM_PATH with AMD's compiler and the stand-in runtime."""
    libraries = rocm_root() / "lib"
    with _lock("stand-in"):
        objects = _objects("executor") + _objects("runtime")
        root = TOOLS / f"stand-in-{digest(str(libraries), *map(str, objects))[:16]}"
        if not root.exists():
            with replacing(root) as partial:
                _mirror(partial / "lib", libraries, but="libamdhip64")
                _link(objects, partial / "lib" / "libamdhip64.so")
    return root


@cache
def cost_library():
    """The executor with the cost model's counters, which the stand-in runtime is built without."""
    with _lock("cost"):
        objects = _objects("executor") + _objects("cost")
        library = TOOLS / f"cost-{digest(str(rocm_root()), *map(str, objects))[:16]}.so"
        if not library.exists():
            with replacing(library) as partial:
                _link(objects, partial)
    return library


@cache
def clang_root():
    """A ROCM_PATH with the stand-in runtime, whose hiprtc is clang-22."""
    clang = _program(CLANG, f"run `apt-get install {CLANG} lld-22`")
    _program("lld-22", "run `apt-get install lld-22`")
    stand_in, source, prelude = stand_in_root(), HERE / "clang" / "hiprtc.cpp", HERE / "clang" / "prelude.h"
    version = digest(_run(clang, "--version"), source.read_bytes(), prelude.read_bytes())[:16]
    root = TOOLS / f"clang-{digest(version, str(stand_in))[:16]}"
    with _lock("clang"):
        if not root.exists():
            with replacing(root) as partial:
                _mirror(partial / "lib", stand_in / "lib", but="libhiprtc")
                library = partial / "lib" / f"libhiprtc.so.{version}"
                # The kernel cache keys on the build id, which must follow clang and the prelude too.
                build_id = f"-Wl,--build-id=0x{version}"
                paths = (f'-DCLANG="{clang}"', f'-DPRELUDE="{prelude}"')
                _run(
                    _compiler()[0], "-std=c++20", "-shared", "-fPIC", build_id, *paths, source, "-o", library
                )
                library.with_name("libhiprtc.so").symlink_to(library.name)
    return root

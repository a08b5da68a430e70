"""`samebit compile`: real model shapes build for every target, with everything in registers and LDS."""

import re
from contextlib import closing

import pytest

from samebit.engine.files.synthetic import write_header_only
from samebit.engine.options import EngineOptions
from samebit.engine.startup.programs import programs_for
from samebit.kernels.gpu.arguments import type_of
from samebit.kernels.gpu.compiler.build import _Workers, build
from samebit.kernels.gpu.compiler.resources import resources
from samebit.kernels.gpu.compiler.source import HIP, translation_unit
from samebit.kernels.gpu.lowering import lower
from samebit.kernels.gpu.report import compile_programs, launches_for
from samebit.kernels.gpu.targets import TARGETS
from samebit.kernels.memory import round_up
from samebit.server.cli.main import main
from tests.rocm.fixtures import clang_env  # noqa: F401

pytestmark = pytest.mark.slow

CASES = [("gfx1151", shape) for shape in ("4b", "27b", "35b-a3b")]
CASES += [("gfx1150", "tiny"), ("gfx1100", "tiny"), ("gfx1201", "tiny-moe"), ("sm_90", "tiny-moe")]
CASES += [("gfx1103", "tiny-moe")]
# VGPRs for each lane of a SIMD, and the step in which a wave gets them. A workgroup has four SIMDs.
REGISTER_FILES = dict.fromkeys(("gfx1100", "gfx1101", "gfx1151", "gfx1200", "gfx1201"), (1536, 24))
REGISTER_FILES |= dict.fromkeys(("gfx1102", "gfx1103", "gfx1150", "gfx1152", "gfx1153"), (1024, 16))


def fits_the_register_file(arch, threads, registers):
    size, step = REGISTER_FILES[arch]
    return round_up(threads, 128) // 128 * round_up(registers, step) <= size


def packed_size(arguments):
    size = 0
    for kind in map(type_of, arguments):
        size = round_up(size, kind.alignment) + kind.size
    return size


def ready_to_compile(arch, shape, request, **options):
    """The target, with its compiler at hand, and the programs of a model of this shape."""
    gpu, path = TARGETS[arch], request.getfixturevalue("tmp_path") / "model.gguf"
    if gpu.vendor == "amd":
        request.getfixturevalue("rocm")
    else:
        pytest.importorskip("cuda.bindings")
    write_header_only(shape, path)
    kind = "rocm" if gpu.vendor == "amd" else "cuda"
    return gpu, programs_for(EngineOptions(model=str(path), **options), kind)


@pytest.mark.parametrize(("arch", "shape"), CASES)
def test_a_model_compiles_with_no_spill_or_scratch(arch, shape, request):
    gpu, programs = ready_to_compile(arch, shape, request)
    reports = {report.kernel: report for report in compile_programs(gpu, programs)}

    def unfit(report):
        used = report.resources
        return used.spills or used.scratch_bytes or used.wave != 32 or report.shared_bytes > gpu.shared_bytes

    assert {kernel.label: report.resources for kernel, report in reports.items() if unfit(report)} == {}
    for launch in {launch.kernel: launch for launch in launches_for(gpu, programs)}.values():
        declared = reports[launch.kernel].resources.argument_bytes
        assert packed_size(launch.arguments) == declared, launch.kernel.label
    for launch in launches_for(gpu, programs) if gpu.vendor == "amd" else ():
        registers = reports[launch.kernel].resources.registers
        assert fits_the_register_file(arch, launch.threads, registers), launch.kernel.label


@pytest.mark.parametrize("arch", ["gfx1151", "sm_90"])
@pytest.mark.parametrize("shape", ["qwen3next-80b-a3b", "flash-next", "lfm2-24b-a2b"])
def test_a_familys_own_kernels_fit_at_its_real_size(arch, shape, request):
    """Products are compiled above, and here need only their shared memory and their grids."""
    key_type = "q8_0" if shape == "flash-next" else "f16"
    gpu, programs = ready_to_compile(arch, shape, request, parallel=4, key_type=key_type)
    launches = list(launches_for(gpu, programs))
    assert all(each.shared_bytes <= gpu.shared_bytes and max(each.grid[1:]) < 2**16 for each in launches)
    own = re.compile(r"sparse/|streams|mixers/(delta|ring)|matmul/(routing|rows)")
    launches = {each.kernel: each for each in launches if own.match(each.kernel.source)}
    for kernel, code in build(launches, gpu).items():
        used, launch = resources(code)[kernel.entry], launches[kernel]
        assert (used.spills, used.scratch_bytes) == (0, 0), kernel.label
        assert used.shared_bytes + launch.shared_bytes <= gpu.shared_bytes, kernel.label
        if gpu.vendor == "amd":
            assert fits_the_register_file(arch, launch.threads, used.registers), kernel.label
        else:
            assert launch.threads * round_up(used.registers, 8) <= 2**16, kernel.label


@pytest.mark.parametrize("arch", sorted(TARGETS.keys() - {arch for arch, _ in CASES}))
def test_the_widest_kernels_fit_each_other_target(arch, request, tmp_path, monkeypatch):
    """Each differs little from a target above. ROCm 6.3's compiler is older than gfx1153."""
    compiler = request.getfixturevalue("clang_env" if arch == "gfx1153" else "rocm_env")
    monkeypatch.setenv("ROCM_PATH", compiler["ROCM_PATH"])
    write_header_only("4b", tmp_path / "model.gguf")
    programs = programs_for(EngineOptions(model=str(tmp_path / "model.gguf")), "rocm")
    launches = sorted(launches_for(TARGETS[arch], programs), key=lambda launch: launch.threads)
    widest = {launch.kernel.entry: launch for launch in launches}
    with closing(_Workers(arch)) as workers:
        for entry in ("product", "attend", "choose_token"):
            kernel, path = widest[entry].kernel, tmp_path / entry
            path.write_bytes(workers.compile(kernel, translation_unit(kernel)))
            used = resources(path)[entry]
            assert (used.spills, used.scratch_bytes, used.wave) == (0, 0, 32), kernel.label
            assert fits_the_register_file(arch, widest[entry].threads, used.registers), kernel.label


def test_a_vendors_instructions_stay_in_the_portability_header():
    own = re.compile(r"\b(__)?asm(__)?\b|__builtin_amdgcn|__nvvm")
    holders = {str(path.relative_to(HIP)) for path in HIP.rglob("*.h*") if own.search(path.read_text())}
    tiles = {
        "mixers/tiles.h",
        "shortlist/tile.h",
        *(f"matmul/{name}.h" for name in ("tile_amd", "band_nvidia", "tile_halves")),
    }
    assert holders == {"port.h", "hopper.h", *tiles}


def test_a_step_needs_no_more_scratch_than_its_hungriest_op(tmp_path):
    gpu, path = TARGETS["gfx1151"], tmp_path / "model.gguf"
    write_header_only("35b-a3b", path)
    step = max(programs_for(EngineOptions(model=str(path)), "rocm"), key=len)
    alone = [lower(gpu, [op], {}).scratch.peak_bytes for op in step]
    assert len(set(alone) - {0}) >= 3  # attention, experts and sampling
    assert lower(gpu, step, {}).scratch.peak_bytes == max(alone)


def test_the_command_prints_a_table_and_writes_the_code_objects(rocm, generated, tmp_path, capsys):
    out = tmp_path / "new" / "objects"
    assert main(["compile", "-m", str(generated("tiny")), "--target", "GFX1100", "--out", str(out)]) == 0
    header, *rows, summary, written = capsys.readouterr().out.splitlines()
    assert header.split() == ["VGPRs", "spills", "scratch", "LDS", "kernel"]
    vgprs, spills, scratch, lds = next(map(int, row.split()[:4]) for row in rows if "choose_token" in row)
    assert (spills, scratch) == (0, 0)
    assert 0 < vgprs <= 256 < lds
    assert summary.startswith(f"{len(rows)} kernels for gfx1100")
    objects = list(out.iterdir())
    assert written == f"{len(objects)} code objects in {out}"
    assert {path.read_bytes()[:4] for path in objects} == {b"\x7fELF"}


@pytest.mark.parametrize("target", ["gfx9999", "gfx11-generic", "gfx942", "sm_80"])
def test_other_targets_are_refused_by_name(target, capsys):
    assert main(["compile", "-m", "unread.gguf", "--target", target]) == 1
    assert f"unsupported target {target!r}: choose one of gfx1150" in capsys.readouterr().err

"""On a GPU, the first start of each fingerprint and driver compares a short decode with its prefill."""

from __future__ import annotations

import logging
from collections.abc import Callable
from pathlib import Path

import msgspec

from ...kernels.backend import GPU_KINDS
from ...kernels.errors import SAMEBIT, SamebitError
from ...kernels.gpu.libraries import driver_identity
from ...kernels.storage import cache_dir, digest, replacing
from ..core import Engine
from ..protocol import Progress, SelfCheck
from .equality import decoded_against_scored

FORMAT = 1
# The reply crosses into a second page, and takes about a second at the 12 tokens/s of a large model.
PROMPT_TOKENS, REPLY_TOKENS = 57, 14

log = logging.getLogger(__name__)


class _Stored(msgspec.Struct):
    format: int
    fingerprint: str
    device: str
    driver: str
    passed: bool
    detail: str


def source_digest() -> str:
    from ...kernels.gpu.compiler import source  # which brings in every GPU kernel, so not on a CPU

    return source.source_digest()


def check_at_start(engine: Engine, report: Callable[[Progress], None] = lambda _: None) -> SelfCheck:
    ready, limits = engine.ready, engine.loaded.limits
    if ready.device not in GPU_KINDS:
        return SelfCheck("skipped", "only a GPU is checked")
    driver = driver_identity()
    # Settings that shorten the check, or split its prefill, must not vouch for those that do not.
    reach = [min(limit, PROMPT_TOKENS + REPLY_TOKENS + 1) for limit in (limits.context, limits.batch_tokens)]
    # Other source or launch shapes should give the same bits, which is just what is in question.
    build = source_digest(), engine.backend.identity, sorted(getattr(engine.backend, "tuning", {}).items())
    key = digest(ready.description, driver, str((build, reach, engine.launcher.direct)))[:16]
    path = cache_dir() / "checks" / f"{ready.fingerprint}-{key}.json"
    stored = _read(path)
    remembered = stored is not None
    if stored is None:
        report(Progress("checking the bits", 0, 0, on_device=True))
        finding = decoded_against_scored(engine, PROMPT_TOKENS, REPLY_TOKENS)
        if finding.verdict == "skipped":
            return SelfCheck("skipped", finding.detail)
        passed = finding.verdict == "pass"
        stored = _Stored(FORMAT, ready.fingerprint, ready.description, driver, passed, finding.detail)
        _write(path, stored)
    result = SelfCheck("passed" if stored.passed else "failed", stored.detail, remembered)
    _log(result, path)
    return result


def _read(path: Path) -> _Stored | None:
    """A file that is damaged, or of a later format, only costs another check."""
    try:
        stored = msgspec.json.decode(path.read_bytes(), type=_Stored)
    except (OSError, ValueError, RecursionError, msgspec.DecodeError):
        return None
    return stored if stored.format == FORMAT else None


def _write(path: Path, stored: _Stored) -> None:
    try:
        with replacing(path) as partial:
            partial.write_bytes(msgspec.json.format(msgspec.json.encode(stored)) + b"\n")
    except SamebitError as error:
        log.warning("the self-check will run again at the next start: %s", error)


def _log(result: SelfCheck, path: Path) -> None:
    when = " at an earlier start" if result.remembered else ""
    if result.status == "passed":
        log.info("self-check passed%s: decoded against scored, %s", when, result.detail)
        return
    log.warning(
        "self-check FAILED%s: decoded against scored, %s. On this GPU, caching, batching and drafting "
        "may change a reply. Please run `%s verify --report report.json` with this server's model "
        "and engine flags, and send us that report and %s. Delete that file to check again.",
        *(when, result.detail, SAMEBIT, path),
    )

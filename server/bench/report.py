"""Results as Markdown tables, which read as well in a terminal."""

from __future__ import annotations

from collections.abc import Iterator
from statistics import median

from .launches import AGAIN, OURS, PEER, PRECISE
from .measure import PERCENTILES, Figures
from .results import BenchResults, ModelResults, Profile, Row, Run, by_server

GIGA = 1e9
TIE = 0.05
SAME_WORK = 0.01  # two tokenizers may differ by a start token or so

Cells = dict[str, str]


def report(results: BenchResults) -> str:
    bandwidth = results.read_bytes_per_second
    parts = [f"samebit {results.version} on {results.device}, which reads {bandwidth / GIGA:,.1f} GB/s"]
    for model in results.models:
        parts += _model(model, bandwidth)
    parts += [f"Failed: {error}" for error in results.errors()]
    return "\n\n".join(filter(None, parts))


def _model(model: ModelResults, bandwidth: float) -> Iterator[str]:
    yield f"## {model.model} ({model.file_bytes / GIGA:.2f} GB{', generated weights' * model.generated})"
    yield table([_speed_cells(row, bandwidth) for row in model.rows])
    yield "\n".join(filter(None, map(_remark, model.rows)))
    yield table(
        [
            _agent_cells(row.case.name, side, draft, figures)
            for row in model.rows
            if row.case.is_agents
            for (side, draft), figures in by_server(row.case, model.runs).items()
            if side != AGAIN
        ]
    )
    servers: dict[tuple[str, str], list[Run]] = {}
    for run in model.runs:
        if run.start_ms is not None and run.side != AGAIN:
            servers.setdefault((run.side, run.draft), []).append(run)
    yield table([_server_cells(runs) for runs in servers.values()])
    for profile in model.profiles:
        yield from _profile(profile, bandwidth)
    yield "\n".join(f"Skipped {case}: {reason}." for case, reason in model.skipped.items())


def table(rows: list[Cells]) -> str:
    """Columns that are empty in every row are left out."""
    columns = [name for name in (rows[0] if rows else ()) if any(row[name] for row in rows)]
    widths = {name: max(len(name), *(len(row[name]) for row in rows)) for name in columns}
    lines = [{name: name for name in columns}, {name: "-" * widths[name] for name in columns}, *rows]
    cells = [[line[name].ljust(widths[name]) for name in columns] for line in lines]
    return "\n".join(f"| {' | '.join(line)} |" for line in cells if line)


def _number(value: float | None, scale: float = 1) -> str:
    if not value:
        return ""
    value /= scale
    return f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2}f}"


def _percent(share: float | None) -> str:
    return "" if share is None else f"{share:.0%}"


def _speed_cells(row: Row, bandwidth: float) -> Cells:
    case = row.case
    ours, peer = row.sides.get(OURS, {}), row.sides.get(PEER, {})
    ratio, traffic = row.ratios.get(PEER), row.bytes_per_second.get(OURS)
    return {
        "Case": case.name,
        "Sizes": case.sizes,
        "Unit": "ms" if case.figure.endswith("_ms") else "tok/s",
        OURS: _number(ours.get(case.figure)) or "failed",
        "GB/s": _number(traffic, GIGA),
        "Of bandwidth": _percent(traffic and traffic / bandwidth),
        "Accepted": _percent(ours.get("accepted")),
        PEER: _number(peer.get(case.figure)),
        "Its GB/s": _number(row.bytes_per_second.get(PEER), GIGA),
        "Its accepted": _percent(peer.get("accepted")),
        "Ratio": f"{ratio:.2f}x{' (tie)' * (abs(ratio - 1) < TIE)}" if ratio else "",
        "Against itself": f"{row.ratios[AGAIN]:.2f}x" if AGAIN in row.ratios else "",
        "--precise": f"{1 / row.ratios[PRECISE]:.2f}x" if PRECISE in row.ratios else "",
    }


def _agent_cells(case: str, side: str, draft: str, figures: Figures) -> Cells:
    def percentiles(name: str) -> str:
        return " / ".join(_number(figures.get(f"{name}_p{p}_ms")) or "0" for p in PERCENTILES)

    heading = " / ".join(f"p{p}" for p in PERCENTILES)
    return {
        "Case": case,
        "Server": side,
        "Draft": draft,
        "Total, s": _number(figures["agents_ms"], 1000),
        "First turns, s": _number(figures["opening_ms"], 1000),
        "Later turns, s": _number(figures["later_ms"], 1000),
        f"First token {heading}, ms": percentiles("first_token"),
        f"Between tokens {heading}, ms": percentiles("inter_token"),
        "Their mean, ms": _number(figures.get("inter_token_mean_ms")),
        "Prompt tokens": f"{figures['prompt_tokens']:,.0f}",
        "Cached": _percent(figures["cached"]),
        "Accepted": _percent(figures.get("accepted")),
    }


def _remark(row: Row) -> str | None:
    ours = row.sides.get(OURS, {})
    if "free" in ours:
        share = ours["schema"] / ours["free"]
        return f"{row.case.name}: {share:.2f}x the {_number(ours['free'])} tok/s with no schema."
    theirs = row.sides.get(PEER, {}).get("prompt_tokens")
    if theirs and ours and abs(ours["prompt_tokens"] / theirs - 1) > SAME_WORK:
        counts = f"{ours['prompt_tokens']:,.0f} prompt tokens, and {PEER} {theirs:,.0f}"
        return f"{row.case.name}: the work was not the same: {OURS} counted {counts}."
    if "alone_ms" in ours:
        times = ours["follow_up_ms"] / ours["alone_ms"]
        alone = f"{_number(ours['alone_ms'])} ms that its {ours['new_tokens']:.0f} new tokens take alone"
        return f"{row.case.name}: {times:.2f}x the {alone}."
    return None


def _server_cells(runs: list[Run]) -> Cells:
    largest = max(runs, key=lambda run: run.peak_device_bytes or run.peak_host_bytes)
    planned = sum(largest.memory_plan.values())
    peak = largest.peak_device_bytes or largest.peak_host_bytes
    return {
        "Server": largest.side,
        "Draft": largest.draft,
        "Launches": str(len(runs)),
        "First token, s": _number(median(run.start_ms or 0 for run in runs), 1000),
        "Peak host GB": _number(largest.peak_host_bytes, GIGA),
        "Peak device GB": _number(largest.peak_device_bytes, GIGA),
        "Plan GB": _number(planned, GIGA),
        "Peak / plan": f"{peak / planned:.2f}" if planned else "",
    }


def _profile(profile: Profile, bandwidth: float) -> Iterator[str]:
    seconds = sum(kernel.seconds for kernel in profile.kernels)
    floor = sum(kernel.bytes for kernel in profile.kernels) / bandwidth
    yield (
        f"{profile.case}: a step of {profile.clients} x {profile.tokens_each} tokens at context "
        f"{profile.context:,} has {sum(kernel.launches for kernel in profile.kernels)} launches, which take "
        f"{_number(seconds, 1e-3)} ms one by one. Its bytes alone would take {_number(floor, 1e-3)} ms."
    )
    yield table(
        [
            {
                "Kernel": kernel.kernel,
                "Shape": kernel.shape,
                "Launches": str(kernel.launches),
                "Time, us": _number(kernel.seconds, 1e-6),
                "Share": _percent(kernel.seconds / seconds),
                "MB": _number(kernel.bytes, 1e6),
                "GB/s": _number(kernel.seconds and kernel.bytes / kernel.seconds, GIGA),
                "Gop": _number(kernel.operations, GIGA),
                "Gop/s": _number(kernel.seconds and kernel.operations / kernel.seconds, GIGA),
            }
            for kernel in profile.kernels
        ]
    )

"""Predictions as text."""

from tests.rocm.cost.constants import CHIP, ENDS, FAST, ONE_AT_A_TIME, SLOW
from tests.rocm.cost.timing import SIMDS

LEAST_SHARE = 0.05  # of the time, for a bound to be named
CASE_HEADING = (
    f"{'model':<15}{'case':<15}{'routing':<8}{'tok/s':>8}{'slow':>8}{'fast':>8}{'ms':>10}  bound by"
)
LAUNCH_HEADING = (
    f"{'share':>7}{'times':>6}{'us':>9}{'slow':>9}{'fast':>9} {'bound':<7}{'replay':>9}{'memory':>9}"
    f"{'cache':>8}{'TOPS':>6}{'issue':>6}{'LDS':>5}{'/WMMA':>6}{'MB':>8}{'chan':>5}{'regs':>5}"
    f"{'waves':>6}  launch"
)


def rounded(rate):
    return f"{rate:,.0f}" if rate >= 100 else f"{rate:.1f}"


def bounds(prediction):
    seconds = prediction.seconds_by_bound()
    shares = [(bound, part / seconds.total()) for bound, part in seconds.most_common()]
    return ", ".join(f"{bound} {share:.0%}" for bound, share in shares if share >= LEAST_SHARE)


def case_line(shape, case, routing, prediction):
    slow, central, fast = (f"{rounded(prediction.rate(constants)):>8}" for constants in ENDS)
    milliseconds = f"{prediction.seconds() * 1e3:>10,.1f}"
    return f"{shape:<15}{case:<15}{routing:<8}{central}{slow}{fast}{milliseconds}  {bounds(prediction)}"


def constant_lines(prediction):
    for name, ends in ONE_AT_A_TIME.items():
        slow, fast = (prediction.rate(constants) / prediction.rate() - 1 for constants in ends)
        yield f"    {name.replace('_', ' '):<18}{slow:>+7.1%}{fast:>+7.1%}"


def _name(launch):
    macros = dict(launch.kernel.defines)
    name = launch.choice if launch.kernel.entry == "product" else launch.kernel.entry
    tiling = [f"{key}={macros[key]}" for key in ("STAGES", "TOKENS", "QUERIES") if key in macros]
    return " ".join([name, *tiling, f"{launch.grid} x {launch.threads}"])


def launch_lines(launches):
    """Dearest first. Launches that look alike share a line, with the mean of their times."""
    alike = {}
    for each in launches:
        alike.setdefault((_name(each.launch), each.launch.kernel), []).append(each)

    def seconds(group):
        return sum(each.times * each.survey.seconds() for each in group)

    yield LAUNCH_HEADING
    for (name, _), group in sorted(alike.items(), key=lambda item: -seconds(item[1])):
        yield f"{seconds(group) / seconds(launches):>7.1%}{_figures(group)}  {name}"


def _figures(group):
    times, dearest = sum(each.times for each in group), max(group, key=lambda each: each.survey.seconds())
    launch, survey = dearest.launch, dearest.survey

    def mean(figure):
        return sum(each.times * figure(each.survey) for each in group) / times

    central = mean(lambda survey: survey.seconds())
    slow, fast = (mean(lambda survey, end=end: survey.seconds(end)) * 1e6 for end in (SLOW, FAST))
    replay, memory, cache = (
        mean(lambda survey, key=key: survey.terms()[key]) * 1e6 for key in survey.terms()
    )
    issue, lds = survey.busy_shares()
    tops = mean(lambda survey: survey.matrix) * 2 * 16**3 / central / 1e12
    each_matrix = f"{survey.issue_clocks / survey.matrix:.0f}" if survey.matrix else "-"
    resident = min(survey.residency * CHIP["processors"], survey.working_groups)
    return (
        f"{times:>6.0f}{central * 1e6:>9.1f}{slow:>9.1f}{fast:>9.1f} {survey.bound():<7}{replay:>9.1f}"
        f"{memory:>9.1f}{cache:>8.1f}{tops:>6.1f}{issue:>6.0%}{lds:>5.0%}{each_matrix:>6}"
        f"{mean(lambda survey: survey.memory_bytes) / 1e6:>8.1f}{survey.channel_share:>5.0%}"
        f"{survey.registers:>5}{resident * launch.threads / 32 / SIMDS:>6.1f}"
    )

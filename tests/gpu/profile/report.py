"""Profiles as text."""

import numpy as np

HEADING = f"{'share':>6}{'count':>6}{'us':>9}{'apart':>9}{'GB/s':>7}{'TFLOP/s':>8}  launch"
LEAST_SHARE = 0.002


def _shape(launch, macros):
    grid = "x".join(map(str, launch.grid)).removesuffix("x1").removesuffix("x1")
    return " ".join([f"<{grid},{launch.threads}>", *(f"{name}={value!s:.24}" for name, value in macros)])


def _name(launch):
    key = f" [{launch.choice}]" if launch.choice else ""
    return f"{launch.kernel.entry}{key} {_shape(launch, (each for each in launch.kernel.defines if each[1]))}"


def profile_lines(title, profile, brief):
    total = sum(group.seconds for group in profile.groups)
    line = f"== {title}: {profile.seconds * 1e3:.3f} ms as a graph of {profile.launches} launches"
    line += f"; those listed sum to {total * 1e3:.3f} ms" * (not brief)
    line += "; {} experts have rows, at most {}".format(*profile.spread) if profile.spread else ""
    yield line + "; ITS LOGITS HOLD NaNs" * bool(np.isnan(profile.logits).any())
    if brief:
        return
    yield HEADING
    for group in sorted(profile.groups, key=lambda group: -group.seconds):
        launch, each = group.launch, max(group.each, 1e-9)
        if group.seconds >= LEAST_SHARE * total:
            yield (
                f"{group.seconds / max(profile.seconds, 1e-9):>6.1%}{len(group.places):>6}{each * 1e6:>9.1f}"
                f"{group.apart * 1e6:>9.1f}{launch.nbytes / each / 1e9:>7.0f}"
                f"{launch.operations / each / 1e12:>8.1f}  {_name(launch)}"
            )


def candidates_of(key, count, profiles):
    """For each candidate, the groups that it shaped."""
    return [[group for group in each.groups if group.launch.choice == key] for each in profiles[:count]]


def seconds_of(groups):
    return sum(group.seconds for group in groups)


def choice_lines(key, candidates, best):
    """A candidate's time is for all its launches, and is divided by the count of the default's."""
    count = sum(len(group.places) for group in candidates[0])
    dearest = [max(groups, key=lambda group: group.seconds).launch for groups in candidates if groups]
    shared = set.intersection(*(set(launch.kernel.defines) for launch in dearest))
    yield f"  [{key}] {count} launches"
    for number, groups in enumerate(candidates):
        shapes = dict.fromkeys(
            _shape(group.launch, (each for each in group.launch.kernel.defines if each not in shared))
            for group in groups
        )
        mark = "*" if number == best else " "
        yield f"   {mark}{number:>2}{seconds_of(groups) / count * 1e6:>9.1f} us  {' + '.join(shapes)}"

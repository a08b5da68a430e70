"""Translates llama-server's command line and variables into the command line of `samebit serve`.

A failed start makes Lemonade evict every model, so what has no counterpart is passed over with a warning.
"""

from __future__ import annotations

import logging
import re
from argparse import ArgumentTypeError
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from .engine_flags import DEVICES
from .llama_flags import ADAPTERS, NEEDLESS, VARIABLE_PREFIX, VARIABLES, Argument, grouped
from .values import comma_list, json_object

log = logging.getLogger(__name__)

SWITCH = dict.fromkeys(("on", "enabled", "true", "1"), True) | dict.fromkeys(
    ("off", "disabled", "false", "0"), False
)
AUTOMATIC = ("auto", "-1")

# The flag on the left sets what the one on the right does, so either overrides the other's variable.
SAME_SETTING = {
    "--hf-repo": "--model",
    "--hf-repo-draft": "--model-draft",
    "--chat-template-file": "--chat-template",
    "--no-prefill-assistant": "--prefill-assistant",
    "--no-mmproj": "--mmproj-auto",
    **dict.fromkeys(("--webui", "--no-ui", "--no-webui"), "--ui"),
}


@dataclass
class Translation:
    """What llama-server's flags imply goes first, so that samebit's own flags win in any order."""

    implied: list[str] = field(default_factory=list)
    given: list[str] = field(default_factory=list)
    template_kwargs: dict[str, Any] = field(default_factory=lambda: {"enable_thinking": True})
    chat_template: str | None = None
    prefill_assistant: bool = True
    page: bool = True
    sees: bool = True
    repository: str | None = None
    repository_file: str | None = None

    @property
    def arguments(self) -> list[str]:
        model = self.repository
        if model and self.repository_file:
            model = f"{re.sub(r':[^/]*$', '', model)}:{self.repository_file}"
        switches = ["--no-ui"] * (not self.page) + ["--no-mmproj"] * (not self.sees)
        return [f"--model={model}"] * bool(model) + switches + self.implied + self.given


Rule = Callable[[Translation, str, str], None]


def translate(argv: Sequence[str], environment: Mapping[str, str]) -> Translation:
    result = Translation()
    arguments = list(grouped(argv))
    for argument in [*_from_variables(environment, arguments), *arguments]:
        flag, values = argument.flag, argument.values
        if flag in NEEDLESS or flag in ADAPTERS:  # an adapter is for the fallback
            continue
        if flag in ("--reasoning-preserve", "--no-reasoning-preserve"):
            _preserve_thinking(result, flag, values[0] if values else "on")
        elif SAME_SETTING.get(flag, flag) == "--prefill-assistant":
            result.prefill_assistant = _switched_on(argument)
        elif SAME_SETTING.get(flag, flag) == "--ui":
            result.page = _switched_on(argument)
        elif SAME_SETTING.get(flag, flag) == "--mmproj-auto":
            result.sees = _switched_on(argument)
        elif flag in RULES and values:
            RULES[flag](result, flag, values[0])
        elif flag.startswith("--"):
            result.given.append(f"{flag}={values[0]}" if values else flag)
        else:
            warn_unknown(flag)
            continue
        if len(values) > 1:
            log.warning("ignoring %d more values after %s", len(values) - 1, argument.spelling)
    return result


def _switched_on(argument: Argument) -> bool:
    """For a pair such as --ui and --no-ui, either of which has a value when it comes from a variable."""
    meant = SWITCH.get(argument.values[0].lower(), True) if argument.values else True
    return meant != argument.flag.startswith("--no-")


def warn_unknown(argument: str) -> None:
    name = argument.partition("=")[0]  # a value may be secret
    log.warning("ignoring %s, which samebit does not have", name)


def _from_variables(environment: Mapping[str, str], arguments: list[Argument]) -> Iterator[Argument]:
    """Those that the command line does not override. Template variables add up."""
    overridden = {SAME_SETTING.get(each.flag, each.flag) for each in arguments} - {"--chat-template-kwargs"}
    for name, flag in VARIABLES.items():
        if environment.get(name) and SAME_SETTING.get(flag, flag) not in overridden:
            yield Argument(flag, [environment[name]])
    for name in sorted(environment.keys() - VARIABLES.keys()):
        if name.startswith(VARIABLE_PREFIX):
            warn_unknown(name)


def _unless(defaults: str, ours: str | None = None) -> Rule:
    """For a flag that we have too, but for a pattern of values that mean "the default" to llama-server."""

    def rule(result: Translation, flag: str, value: str) -> None:
        if not re.fullmatch(defaults, value):
            result.given.append(f"{ours or flag}={value}")

    return rule


def _renamed(ours: str) -> Rule:
    return lambda result, _, value: result.given.append(f"{ours}={value}")


def _first_of_list(result: Translation, flag: str, value: str) -> None:
    first, *others = comma_list(value) or [value]
    if others:
        log.warning("%s %s: samebit takes the first alone", flag, value)
    result.given.append(f"{flag}={first}")


def _each_of_list(result: Translation, flag: str, value: str) -> None:
    result.given += [f"{flag}={each}" for each in comma_list(value)]


def _origins(result: Translation, _: str, value: str) -> None:
    """A site that is named may also be the name that the server is called by."""
    if value != "localhost":  # its own pages alone, which is our default
        named = ",".join(origin for origin in comma_list(value) if origin != "*")
        result.given += [f"--allow-origin={value}", f"--allow-host={named}"]


def _repository(result: Translation, _: str, value: str) -> None:
    result.repository = value


def _repository_file(result: Translation, _: str, value: str) -> None:
    result.repository_file = value


def _zero_if_negative(result: Translation, flag: str, value: str) -> None:
    result.given.append(f"{flag}={0 if value.startswith('-') else value}")


def _device(result: Translation, flag: str, value: str) -> None:
    """llama-server names devices ROCm0, CUDA0, Vulkan0 or none."""
    kind = value.lower().partition(",")[0].rstrip("0123456789").replace("none", "cpu")
    if kind not in DEVICES:
        log.warning("ignoring %s %s: samebit runs on rocm, cuda or cpu", flag, value)
        return
    if re.search(r"[1-9,]", value):
        log.warning("%s %s: samebit uses the first visible %s device alone", flag, value, kind)
    result.given.append(f"--device={kind}")


def _gpu_layers(result: Translation, _: str, value: str) -> None:
    if value == "0":
        result.implied.append("--device=cpu")


def _cache_type(result: Translation, flag: str, value: str) -> None:
    nearest = "f16" if value.lower() in ("f16", "bf16", "f32") else "q8_0"
    if nearest != value.lower():
        log.warning("%s %s is not supported; using %s", flag, value, nearest)
    result.given.append(f"{flag}={nearest}")


def _speculation(result: Translation, flag: str, value: str) -> None:
    """Repeated, the flag adds methods, of which samebit uses the best."""
    methods = ("dflash", "mtp", "ngram", "none")
    for rank, method in enumerate(methods):
        if method in value.lower():
            if method != "none" and any(f"--draft={better}" in result.implied for better in methods[:rank]):
                return
            result.implied.append(f"--draft={method}")
            return
    log.warning("ignoring %s %s: samebit drafts with an MTP head, DFlash or copies", flag, value)


def _draft(result: Translation, _: str, value: str) -> None:
    """To llama-server this is a number of tokens, and to samebit a method."""
    result.given.append(f"--draft-max={value}" if value.isdecimal() else f"--draft={value}")


def _pooling(result: Translation, flag: str, value: str) -> None:
    if value == "none":
        log.warning("ignoring %s none: samebit gives one embedding for each input, not each token", flag)
    elif value != "rank":
        result.given.append(f"{flag}={value.replace('cls', 'first')}")


def _reasoning(result: Translation, flag: str, value: str) -> None:
    if value.lower() in SWITCH:
        result.template_kwargs["enable_thinking"] = SWITCH[value.lower()]
    elif value.lower() not in AUTOMATIC:
        log.warning("ignoring %s %s: it takes on, off or auto", flag, value)


def _reasoning_effort(result: Translation, _: str, value: str) -> None:
    result.template_kwargs["reasoning_effort"] = value
    if value == "default":
        del result.template_kwargs["reasoning_effort"]


def _preserve_thinking(result: Translation, flag: str, value: str) -> None:
    """Each family's template has its own name for it."""
    keep = flag == "--reasoning-preserve" and SWITCH.get(value.lower(), True)
    result.template_kwargs |= dict.fromkeys(("preserve_reasoning", "preserve_thinking"), keep)
    result.template_kwargs |= dict.fromkeys(
        ("clear_thinking", "truncate_history_thinking", "drop_thinking"), not keep
    )


def _template_kwargs(result: Translation, flag: str, value: str) -> None:
    try:
        result.template_kwargs |= json_object(value)
    except ArgumentTypeError:
        result.given.append(f"{flag}={value}")  # for the parser to refuse


def _reasoning_format(_: Translation, flag: str, value: str) -> None:
    if value not in ("auto", "deepseek"):
        log.warning("ignoring %s %s: thinking always comes back in reasoning_content", flag, value)


def _chat_template(result: Translation, flag: str, value: str) -> None:
    if "{" in value:
        result.chat_template = value
    else:
        log.warning("ignoring %s %s: samebit has no named templates, and uses the model's own", flag, value)


RULES: dict[str, Rule] = {
    "--parallel": _unless(r"[01]|-\d+"),  # batching changes no reply, so one at a time buys nothing
    "--threads": _unless(r"0|-\d+"),
    "--n-predict": _unless(r"0|-\d+", "--max-tokens"),
    "--max-tokens": _unless(r"0|-\d+"),
    "--ctx-size": _unless("-1"),
    "--seed": _unless(str(2**32 - 1)),
    "--top-k": _zero_if_negative,
    "--temp": _zero_if_negative,
    "--cors-origins": _origins,
    "--shard": _each_of_list,
    "--alias": _first_of_list,
    "--host": _first_of_list,
    "--hf-repo": _repository,
    "--hf-file": _repository_file,
    "--hf-repo-draft": _renamed("--model-draft"),
    "--device": _device,
    "--gpu-layers": _gpu_layers,
    "--cache-type-k": _cache_type,
    "--cache-type-v": _cache_type,
    "--spec-type": _speculation,
    "--spec-draft-n-max": _renamed("--draft-max"),
    "--draft": _draft,
    "--pooling": _pooling,
    "--reasoning": _reasoning,
    "--reasoning-effort": _reasoning_effort,
    "--reasoning-format": _reasoning_format,
    "--chat-template": _chat_template,
    "--chat-template-kwargs": _template_kwargs,
    "--mmproj": _renamed("--try-mmproj"),  # Lemonade passes one for users who never send an image
    "--image-min-tokens": _unless(r"0|-\d+"),
    "--image-max-tokens": _unless(r"0|-\d+"),
}

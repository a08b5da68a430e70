"""Finds a release's commands and flags in its --help, and the values that each takes by trying them."""

import json
import re
import shlex

GENERATOR = "python -m samebit.engine.files.synthetic"
# Ends a command line, so that it is parsed whole and then refused before anything runs.
UNKNOWN = "--no-such-flag"
PARSED = f"unrecognized arguments: {UNKNOWN}"

ANY_TEXT = "example"
CANDIDATES = (
    *("-2", "-1", "0", "0.01", "0.1", "1", "2", "15", "100", "65535", "86400", "2147483647"),
    *("18446744073709551615", "512M", "8G", "1.5GiB", "512mb", '{"enable_thinking": false}'),
    *("*", "http://localhost:3000"),
)
# Flags that parse any text, and check it later.
EXAMPLES = {
    "--host": ["127.0.0.1"],
    "--serve-flags": ["-ctk q8_0"],
    "--llama-flags": ["-fa on"],
    "--cases": ["table", "all", "decode,4x128x256:mtp"],
    "--target": ["gfx1151", "sm_90"],
    "--url": ["http://127.0.0.1:8080"],
}
# What samebit-llama-server takes beyond its --help, with no warning.
LLAMA_FLAGS = """
    -md example --spec-draft-model example -hf maker/model -hfr maker/model --hf-repo maker/model -a example
    -np 2 -np -1 -t -1 -c -1 -dev none --device ROCm0 --device CUDA0 -ngl 0 --gpu-layers 99 --n-gpu-layers 99
    --spec-type draft-mtp --spec-type ngram-simple --spec-type none --spec-draft-n-max 3 --draft-n 3 --draft 3
    -n -1 --predict 8 --n-predict 8 -s 4294967295 -rea on --reasoning off --reasoning-format auto
    --reasoning-format deepseek --cors-origins * --pooling cls --pooling rank --chat-template {{messages}}
    --ctx_size 512 --jinja --metrics --slots --props --embedding --embeddings --rerank --reranking --no-ui
    --no-webui -fa on --flash-attn on -cb --cont-batching -kvu --kv-unified --cache-prompt --no-context-shift
    --no-mmap --no-mmproj -bs --backend-sampling -b 512 --batch-size 512 -ub 512 --ubatch-size 512
"""

# A process for each of thousands of trials would take many minutes.
TRIALS = """
import contextlib, importlib.metadata, io, json, sys
(script,) = importlib.metadata.entry_points(group="console_scripts", name="samebit")
main, errors = script.load(), []
for words in json.load(sys.stdin):
    sys.argv = ["samebit", *words]
    with contextlib.redirect_stderr(io.StringIO()) as error, contextlib.suppress(SystemExit):
        main()
    errors.append(error.getvalue())
json.dump(errors, sys.stdout)
"""


def _flags(product, command):
    """Each spelling of a flag, with the name of its value or its choices. A switch has neither."""
    text = product.run(*shlex.split(command), "--help").stdout
    for line in re.findall(r"^  (-\S+(?: \S+)*)", text, re.MULTILINE):
        spellings = [spelling.split() for spelling in line.split(", ")]
        for flag, *_ in spellings:
            if flag not in ("-h", "--help"):
                yield flag, "".join(spellings[-1][1:2])


def _choices(value):
    return value.strip("{}").split(",")


def _accepted(product, command, required):
    """For each flag, the values that it takes."""
    flags = dict(_flags(product, f"samebit {command}"))
    offered = {
        flag: [*_choices(value), *_choices(value.upper())] if "{" in value else [ANY_TEXT, *CANDIDATES]
        for flag, value in flags.items()
        if value
    }
    pairs = [(flag, value) for flag, values in offered.items() for value in values]
    trials = json.dumps([[command, *required, f"{flag}={value}", UNKNOWN] for flag, value in pairs])
    accepted = {flag: [] for flag in flags}
    for (flag, value), error in zip(
        pairs, json.loads(product.run("python", "-c", TRIALS, input=trials).stdout), strict=True
    ):
        if PARSED in error:
            accepted[flag].append(value)
    untried = [flag for flag in offered if not accepted[flag]]
    assert not untried, f"add a value for each of {untried} to CANDIDATES"
    return {
        flag: EXAMPLES.get(flag, [ANY_TEXT]) if ANY_TEXT in values else values
        for flag, values in accepted.items()
    }


def listed_names(product):
    """The choices that only a flag's help lists, since trying one would start a build or a benchmark."""
    names = []
    for command, flag in (("compile", "--target"), ("bench", "--cases")):
        text = product.run("samebit", command, "--help").stdout
        line = re.search(rf"^  {flag} \S+\s+(.*)", text, re.MULTILINE)[1]
        names += [f"{flag} {name}" for name in re.findall(r"[\w-]+(?=,|$| \()", line)]
    return names


def discover(product):
    commands = {}
    for name in re.findall(r"^    (\w+)", product.run("samebit", "--help").stdout, re.MULTILINE):
        usage = product.run("samebit", name, "--help").stdout.splitlines()[0].split(name, 1)[1]
        while "[" in usage:
            usage = re.sub(r"\[[^][]*\]", "", usage)
        required = [word if word.startswith("-") else ANY_TEXT for word in usage.split()]
        commands[name] = {"required": required, "flags": _accepted(product, name, required)}
    generator = product.run(*GENERATOR.split(), "--help").stdout
    return {
        "samebit": commands,
        "listed": listed_names(product),
        "samebit-llama-server": LLAMA_FLAGS.split(),
        GENERATOR: {
            "shapes": _choices(re.search(r"\{.*?\}", generator)[0]),
            "flags": {flag: ["1"] if value else [] for flag, value in _flags(product, GENERATOR)},
        },
    }


def words(flags):
    """One command line with every value of every flag."""
    return [word for flag, values in flags.items() for word in [f"{flag}={v}" for v in values] or [flag]]

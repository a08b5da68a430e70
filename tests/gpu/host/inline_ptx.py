"""Turns the asm statements of preprocessed C++ into calls of the models in ptx.h."""

import re

_STRING = r'"(?:[^"\\]|\\.)*"'
_START = re.compile(r"\b(?:asm|__asm__)(?:\s+(?:volatile|__volatile__))?\s*\(")
_TOKEN = re.compile(rf"{_STRING}|[():,]")
_LINE_MARKER = re.compile(r"^# \d+ .*\n", re.M)
_DEFAULTS = re.compile(r"::cta|\.(?:release|acquire)\.cta(?=\.)")  # what an opcode means without them
_PREFIX = re.compile(r"\s*(?:([{}])|(\w+):(?!:)|@(!?)(\w+))")
_WGMMA = re.compile(r"wgmma\.mma_async\.sync\.aligned\.m64n(\d+)k16\.f32\.(b?f16)\.\2")
_REGISTER_TYPES = {"16": "unsigned short", "32": "unsigned", "64": "unsigned long", "ed": "bool"}


def _statement_at(text, start):
    """The PTX, its operands' expressions, and where the statement ends."""
    depth, ptx, operands, in_template, opened = 0, "", [], True, start
    for token in _TOKEN.finditer(text, start):
        if token[0] == "(":
            opened = opened if depth else token.start()
            depth += 1
        elif token[0] == ")":
            if not depth:
                return re.sub(r"\\[nt]", " ", ptx).replace("%=", ""), operands, token.end()
            depth -= 1
            operands += [text[opened : token.end()]] * (not depth)
        elif token[0] == ":":
            in_template = False
        elif in_template:
            ptx += token[0][1:-1]
    raise ValueError("an asm statement never ends")


def _instruction(text):
    opcode, _, rest = text.partition(" ")
    rest = re.sub(r"%(\d+)", r"operand\1", re.sub(r"\b_\b", "model::Sink()", rest))
    if opcode == ".reg":
        kind, _, names = rest.strip().partition(" ")
        return f"{'float' if kind == '.f32' else _REGISTER_TYPES[kind[-2:]]} {names};"
    if opcode.startswith("bra"):
        return f"goto {rest};"
    if shape := _WGMMA.fullmatch(opcode):
        opcode = f"model::wgmma<{shape[1]}, Collective::MMA_{shape[2].upper()}>"
    else:
        opcode = f'ptx<"{_DEFAULTS.sub("", opcode)}">'
    if shape or opcode == 'ptx<"mov.b32">':
        rest = rest.replace("{", "model::listed(").replace("}", ")")
    return f"{opcode}({re.sub(r'[][{}]', '', rest).replace('|', ',')});"


def _translated(ptx, operands):
    labels, code = [], []
    for statement in ptx.split(";"):
        while prefix := _PREFIX.match(statement):
            brace, label, negated, predicate = prefix.groups()
            labels += [f"__label__ {label};"] * bool(label)
            code.append(brace or (f"{label}:;" if label else f"if ({negated}{predicate})"))
            statement = statement[prefix.end() :]
        if statement.strip():
            code.append(_instruction(" ".join(statement.split())))
    bound = (f"auto&& operand{index} = {operand};" for index, operand in enumerate(operands))
    return " ".join(["do {", *labels, *bound, *code, "} while (0)"]).replace("\n", " ")


def with_models(text):
    """Line numbers are kept, for the faults' messages."""
    pieces, done = [], 0
    while start := _START.search(text, done):
        ptx, operands, end = _statement_at(text, start.end())
        lines = _LINE_MARKER.sub("", text[start.start() : end]).count("\n")
        pieces += [text[done : start.start()], _translated(ptx, operands), "\n" * lines]
        done = end
    return "".join(pieces) + text[done:]

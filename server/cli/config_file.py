"""`serve --config`: a TOML file whose keys are the flags of `serve`, for the server and for each model."""

from __future__ import annotations

import difflib
import json
import logging
import tomllib
from argparse import Action, ArgumentError, ArgumentParser, Namespace, _AppendAction
from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...kernels.errors import SamebitError
from .server_flags import SERVER_WIDE, read_text
from .values import comma_list, json_object

log = logging.getLogger(__name__)

LARGEST_FILE = 2**24
MODEL_TABLES = ("models", "model")
DEFAULT_TABLES = ("*", "server", "defaults")  # whose keys are as the top level's
ALIAS_KEYS, STARTUP_KEY = ("alias", "aliases"), "load-on-startup"
FILES = ("model", "model_draft", "mmproj", "try_mmproj")
OF_ONE_MODEL = (*FILES, "shard", "alias")
TRUTHS = {
    "true": True,
    "on": True,
    "yes": True,
    "1": True,
    "false": False,
    "off": False,
    "no": False,
    "0": False,
}

Table = dict[str, Any]


@dataclass(frozen=True)
class ConfiguredModel:
    name: str
    args: Namespace
    aliases: tuple[str, ...]
    load_on_startup: bool


def read_config(args: Namespace, parser: ArgumentParser) -> tuple[Namespace, list[ConfiguredModel]]:
    """A model's own keys override the command line, which overrides the keys at the top of the file."""
    reader = _Reader(args.config.expanduser().absolute(), parser)
    top, tables = reader.split(reader.document())
    from_file = reader.apply(top, parser.parse_args([]), None)
    given, args = reader.given_in(args.argv), copy(args)
    for name, value in vars(from_file).items():
        default = parser.get_default(name)
        if value != default and name not in given and getattr(args, name) == default:
            setattr(args, name, value)
    return args, [reader.model(name, table, args) for name, table in tables.items()]


def _key(text: str) -> str:
    return text.strip().lstrip("-").lower().replace("_", "-")


class _Reader:
    def __init__(self, path: Path, parser: ArgumentParser) -> None:
        self._path = path
        self._parser = parser
        self._actions = {_key(flag): action for action in parser._actions for flag in action.option_strings}
        self._actions["path"] = self._actions["model"]
        for unfit in ("h", "help", "config"):
            self._actions.pop(unfit, None)

    def document(self) -> Table:
        if self._path.is_file() and self._path.stat().st_size > LARGEST_FILE:
            raise self._error(None, f"it is larger than {LARGEST_FILE >> 20} MiB, so it is no configuration")
        try:
            return tomllib.loads(read_text(self._path))
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            hint = "text needs quotes, as does a table's name that has / or : in it"
            raise self._error(None, f"it is not valid TOML: {error}; {hint}") from None

    def given_in(self, argv: Sequence[str]) -> set[str]:
        flags = (_key(word.partition("=")[0]) for word in argv if word.startswith("-"))
        return {self._actions[flag].dest for flag in flags if flag in self._actions}

    def split(self, document: Table) -> tuple[Table, dict[str, Table]]:
        """The top level's keys, and each model's. `[NAME]` does as well as `[models.NAME]`."""
        top: Table = {}
        found: list[tuple[str, Table]] = []
        for key, value in document.items():
            if _key(key) in MODEL_TABLES and isinstance(value, dict | list):
                found += self._model_tables(value)
            elif _key(key) in DEFAULT_TABLES and isinstance(value, dict):
                top |= value
            elif self._is_model(key, value):
                found += self._dotted(key, value)
            else:
                top[key] = value
        tables: dict[str, Table] = {}
        for name, table in found:
            if not name.strip() or not name.isprintable():
                raise self._error(None, f"{name!r} cannot be a model's name")
            if tables.setdefault(name, table) is not table:
                raise self._error(None, f"two models are named {name!r}")
        return top, tables

    def _model_tables(self, models: Table | list[Any]) -> Iterator[tuple[str, Table]]:
        if isinstance(models, list):
            for table in models:
                names = [key for key in table if _key(key) == "name"] if isinstance(table, dict) else []
                if not names:
                    raise self._error(None, 'each of [[models]] needs a name, such as name = "coder"')
                yield str(table.pop(names[0])), table
            return
        for name, table in models.items():
            if not isinstance(table, dict | str):
                raise self._error(None, f"models.{name} must be a table, such as [models.coder]")
            yield from self._dotted(name, table if isinstance(table, dict) else {"model": table})

    def _dotted(self, name: str, table: Table) -> Iterator[tuple[str, Table]]:
        """TOML reads `[models.qwen3.5]` as a table inside a table."""
        inner = {key: value for key, value in table.items() if self._is_model(key, value)}
        if own := {key: value for key, value in table.items() if key not in inner}:
            inner = {key: value for key, value in inner.items() if self._names_a_file(value)}
            own = {key: value for key, value in table.items() if key not in inner}
        if own or not inner:
            yield name, own
        for key, value in inner.items():
            yield from self._dotted(f"{name}.{key}", value)

    def _is_model(self, key: str, value: object) -> bool:
        action = self._actions.get(_key(key))
        return isinstance(value, dict) and not (action and action.type is json_object)

    def _names_a_file(self, table: Table) -> bool:
        return any(self._actions.get(_key(key)) is self._actions["model"] for key in table)

    def model(self, name: str, table: Table, args: Namespace) -> ConfiguredModel:
        aliases: list[str] = []
        flags, startup = {}, False
        for key, value in table.items():
            if _key(key) in ALIAS_KEYS:
                aliases += map(str, value) if isinstance(value, list) else comma_list(str(value))
            elif _key(key) == STARTUP_KEY:
                startup = self._truth(name, key, value)
            else:
                flags[key] = value
        return ConfiguredModel(name, self.apply(flags, copy(args), name), tuple(aliases), startup)

    def apply(self, table: Table, args: Namespace, model: str | None) -> Namespace:
        seen: dict[Action, str] = {}
        for key, value in table.items():
            if not (action := self._actions.get(_key(key))):
                near = difflib.get_close_matches(_key(key), [*self._actions, *ALIAS_KEYS, STARTUP_KEY], 1)
                hint = f"; did you mean {near[0]}?" if near and near != [_key(key)] else ""
                log.warning("%s", self._error(model, f"ignoring the unknown key {key!r}{hint}"))
            elif model and action.dest in SERVER_WIDE:
                raise self._error(model, f"{key} is for the whole server, so it goes above the first table")
            elif not model and action.dest in OF_ONE_MODEL and action.nargs != 0:
                raise self._error(
                    model, f"{key} is for one model, so it goes in a table such as [models.coder]"
                )
            elif seen.setdefault(action, key) != key:
                raise self._error(model, f"{seen[action]} and {key} set the same thing")
            else:
                self._set(action, args, model, key, value)
        return args

    def _set(self, action: Action, args: Namespace, model: str | None, key: str, value: Any) -> None:
        if action.nargs == 0:
            on = self._truth(model, key, value)
            setattr(args, action.dest, action.const if on else self._parser.get_default(action.dest))
            return
        is_list = isinstance(value, list) and isinstance(action, _AppendAction)
        for each in value if is_list else [value]:
            if isinstance(each, list | bool) or (isinstance(each, dict) and action.type is not json_object):
                raise self._error(model, f"{key} takes one value, as text or a number")
            try:
                self._parser.parse_args([f"{action.option_strings[-1]}={self._text(action, each)}"], args)
            except ArgumentError as error:
                raise self._error(model, f"{key}: {error.message}") from None

    def _text(self, action: Action, value: Any) -> str:
        if isinstance(value, dict):
            return json.dumps(value, default=str)
        text = str(int(value) if isinstance(value, float) and value.is_integer() else value)
        if action.type is Path:
            return text if text.startswith("~") else str(self._path.parent / text)
        if action.dest in FILES and text.strip() and not text.startswith("~"):
            beside = self._path.parent / text
            with_no_quant = self._path.parent / (text.rpartition(":")[0] or text)
            is_file = text.lower().endswith(".gguf") and "/" in text and ":" not in text
            return str(beside) if is_file or beside.exists() or with_no_quant.is_dir() else text
        return text

    def _truth(self, model: str | None, key: str, value: object) -> bool:
        if (truth := TRUTHS.get(str(value).lower())) is None:
            raise self._error(model, f"{key} is true or false")
        return truth

    def _error(self, model: str | None, fault: str) -> SamebitError:
        return SamebitError(f"{self._path}{f', model {model!r}' if model else ''}: {fault}")

"""Each module here describes one family of models in its `FAMILY`, and is found by being here."""

from __future__ import annotations

import pkgutil
from importlib import import_module

from ...files.header import quoted
from ...files.model_file import ENCODER_ARCHITECTURES
from ..family import Family
from ..source import Source

_FOUND: list[Family] = [
    import_module(f"{__name__}.{module.name}").FAMILY for module in pkgutil.iter_modules(__path__)
]
FAMILIES = {architecture: family for family in _FOUND for architecture in family.architectures}


def family_of(source: Source) -> Family:
    if (architecture := source.file.architecture) not in FAMILIES:
        known = ", ".join((*FAMILIES, *ENCODER_ARCHITECTURES))
        raise source.unsupported(f"has the architecture {quoted(architecture)}; samebit runs {known}")
    return FAMILIES[architecture]

"""A model's dimensions and layer specs, read from its file by its family."""

from __future__ import annotations

import re
from dataclasses import dataclass

from ..files.model_file import TABLE
from .accounting import refuse_unhonoured_keys, refuse_unhonoured_scale
from .attention import AttentionSpec
from .ends import Ends
from .families import family_of
from .family import Family, LayerSpec
from .source import Source

BLOCK_NAME = re.compile(r"blk\.(?P<index>\d{1,9})\.(?P<head>nextn\.)?")


@dataclass(frozen=True)
class Config:
    family: Family
    specs: tuple[LayerSpec, ...]  # without the MTP block
    ends: Ends
    width: int
    vocabulary: int
    trained_context: int

    @property
    def layers(self) -> int:
        return len(self.specs)


def read_config(source: Source) -> Config:
    if source.file.metadata.get("general.type") == "adapter":
        raise source.fault("is a LoRA adapter, not a model")
    if source.file.architecture == "dflash":
        raise source.unsupported("is a DFlash drafter: give it as --model-draft, and its model as -m")
    if source.file.architecture == "gemma4-assistant":
        raise source.unsupported("is Gemma 4's assistant: give it as --model-draft, and its model as -m")
    if list(source.file.tensors) == [TABLE]:
        raise source.fault(f"holds only {TABLE}: give it as --shard, and its model as -m")
    if source.file.is_encoder:
        raise source.fault("is an encoder, which only embeds or ranks: this needs a model that generates")
    family = family_of(source)
    family.refuse(source)
    source.large_inputs, source.other_eps_key = family.large_activations, family.other_eps_key
    refuse_unhonoured_keys(source, family.honours)
    layers = trunk_layers(source, family)
    _refuse_missing_layers(source, family, layers)
    specs = tuple(family.read_layers(source, layers))
    attention = [spec.mixer for spec in specs if isinstance(spec.mixer, AttentionSpec)]
    refuse_unhonoured_scale(source, family.honours, {each.head_dim for each in attention})
    return Config(
        family,
        specs,
        family.read_ends(source),
        width=source.integer("embedding_length"),
        vocabulary=source.tensor("token_embd.weight").rows,
        trained_context=source.integer("context_length"),
    )


def has_head(source: Source) -> bool:
    return any(".nextn." in name for name in source.file.tensors)


def _blocks(source: Source) -> list[re.Match[str]]:
    return [match for match in map(BLOCK_NAME.match, source.file.tensors) if match]


def trunk_layers(source: Source, family: Family) -> int:
    """The tensors must bear out the settings, or a layer would be skipped or the MTP head run as one."""
    stated, uncounted = source.integer("block_count"), source.integer("nextn_predict_layers", 0, least=0)
    blocks = _blocks(source)
    if heads := [int(block["index"]) for block in blocks if block["head"]]:
        held = min(heads)
        if stated - held in (0, 1, uncounted):  # with the head counted or not, and declared or not
            return held
    else:
        held = max((int(block["index"]) + 1 for block in blocks), default=0)
        if held <= stated - uncounted:  # whatever is missing is named later
            return stated - uncounted
        if held == stated:  # the head was stripped, but its setting was left
            return held if family.mtp and family.mtp.ends_trunk(source, held - 1) else stated - uncounted
    raise source.fault(
        f"has layers up to blk.{held - 1}, which block_count = {stated} and"
        f" nextn_predict_layers = {uncounted} do not describe"
    )


def _refuse_missing_layers(source: Source, family: Family, layers: int) -> None:
    """After this, a family can afford a spec for every layer, whatever block_count said."""
    held = {int(block["index"]) for block in _blocks(source)}
    if layers < 1:
        raise source.fault("has no layers besides its MTP head")
    if family.mtp and has_head(source) and 0 not in held:
        raise source.unsupported("holds only an MTP head: give it as --model-draft, and its model as -m")
    for index in range(layers):
        if index not in held:
            raise source.fault(f"lacks the tensor blk.{index}.*: nothing of that layer is there")

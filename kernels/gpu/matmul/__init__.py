"""Embed, Project, GatedProject and Experts on a GPU, and the layout of their weights."""

from .dense import lower_activate, lower_gated_project, lower_project
from .experts import lower_experts
from .heads import lower_project_heads
from .layout import lower_embed, packed_bytes, repack_launch

__all__ = [
    "lower_activate",
    "lower_embed",
    "lower_experts",
    "lower_gated_project",
    "lower_project",
    "lower_project_heads",
    "packed_bytes",
    "repack_launch",
]

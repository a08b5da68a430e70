"""GGUF files with real models' shapes and tensor types, and seeded random weights.

Such a file costs what the real model costs to run, but its text is noise. By default every layer
matters to the output, which suits tests of correctness, and the MTP head is almost never right. In a
draftable file the next token depends mostly on the current one, so the head is right about as often
as a trained one: use that for timing speculation, never for correctness.
"""

from .assistant import write_assistant
from .mmproj import write_mmproj
from .shapes import SHAPES, ModelShape
from .write import write_header_only, write_model

__all__ = ["SHAPES", "ModelShape", "write_assistant", "write_header_only", "write_mmproj", "write_model"]

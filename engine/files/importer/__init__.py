"""Imports a safetensors model of the llama family as a GGUF file."""

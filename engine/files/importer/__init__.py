"""Imports a safetensors model of the llama family as a GGUF file, and SmolVLM's tower as another."""

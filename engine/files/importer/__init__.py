"""Imports a Hugging Face checkpoint of the llama family (safetensors) as a GGUF file."""

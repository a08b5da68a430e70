"""Imports BERT and XLM-RoBERTa checkpoints, with their sentence-transformers settings."""

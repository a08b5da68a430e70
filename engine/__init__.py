"""The engine: from a model's files to sampled tokens, on whichever backend it is given."""

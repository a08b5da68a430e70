"""Models that read a whole text at once, and give a vector or a score: BERT and its kin."""

"""What the host adds to the sampler: penalties, and the masks of grammars and thinking."""

"""From options to a loaded model: the limits, the memory plan, the programs and the fingerprint."""

"""Which page and slot holds what, and what a later prompt can reuse. It reaches a device only to copy."""

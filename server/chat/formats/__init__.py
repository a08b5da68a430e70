"""How each family marks thinking, tool calls and the end of a turn. `base.py` has the contract."""

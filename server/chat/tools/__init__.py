"""Parts from which reply formats build their parsers and grammars for tool calls."""

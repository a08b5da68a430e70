"""A package, so that the browser closes when these tests end: Playwright's loop breaks asyncio.run."""

"""A profiler of steps of real shape. See `python -m tests.gpu.profile --help`."""

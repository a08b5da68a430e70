"""The prefix cache's second tier: pages and checkpoints in files, which outlive the engine.

Only the engine's thread touches the cache in memory or the device. Other threads touch files and staging.
"""

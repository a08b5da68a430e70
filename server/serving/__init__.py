"""Finds a request's model, schedules its jobs, keeps its engine running, and records what happened."""

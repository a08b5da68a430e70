"""Audits a saved record: the jobs that read it again, and the verdict on what they give."""

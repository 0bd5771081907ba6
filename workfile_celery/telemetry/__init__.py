"""Metrics, logs and traces. None of them holds a payload, and no failure of theirs reaches a run."""

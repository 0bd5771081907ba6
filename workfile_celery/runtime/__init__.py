"""The one place that loads a run, decides and commits."""

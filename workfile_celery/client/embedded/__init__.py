"""The embedded stack: a project's private Redis, worker and beat."""

"""The typed, format-neutral plan: what every source format compiles to and the engine runs."""

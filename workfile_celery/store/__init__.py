"""Everything in Redis. `keys` lists the layout, and each transition is one script in `lua/`."""

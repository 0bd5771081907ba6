"""`workfile serve`. Only `keys` and `options` can be imported without the `server` extra."""

"""The operations that `Client`, the command line and the HTTP API are all thin layers over."""

"""`workfile dev`: the embedded stack with a server and Flower, redeploying on save."""

"""The built-in connectors. They import the public SDK and nothing else of the product."""

"""The Workfile format: one module for each part of the document."""

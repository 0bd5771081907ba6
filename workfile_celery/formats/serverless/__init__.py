"""The front end for Serverless Workflow 1.0.

A task becomes one step with its name, and beside it a step for each part of its data flow that it uses.
The names of those begin with an underscore. No step hands data to the next: each reads the one before.
"""

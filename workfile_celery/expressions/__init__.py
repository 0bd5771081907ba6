"""The expression language. `checker` turns text into plan expressions, and `evaluator` runs them."""

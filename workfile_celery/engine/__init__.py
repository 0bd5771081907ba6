"""The pure interpreter: no I/O, clock or randomness.

A run is a tree of frames: a *step* runs one node, and a *scope* runs one step list on behalf of a step.

1. `apply` folds a journal entry into the state. It evaluates nothing and does not see the plan.
2. `decide` looks at the state and the plan, changes neither, and gives the one next decision.
3. `effects_of` says what the outside world must do about an entry.

Decisions depend on the state alone, never on what has just happened, and outer frames go before inner ones.
So a run can be put down after any entry and picked up by another process, and a replay meets the same
decisions in the same order.
"""

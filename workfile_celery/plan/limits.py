"""The bounds on definitions, expressions and runs. `[limits]` in workfile.toml overrides them."""

from workfile_celery.plan.record import Record

MIB = 1024 * 1024


class Limits(Record, frozen=True):
    definition_bytes: int = MIB
    definition_depth: int = 64
    definition_nodes: int = 100_000
    expression_cost: int = 10_000_000
    value_bytes: int = 4 * MIB
    run_steps: int = 1_000_000
    jumps: int = 10_000
    call_depth: int = 32
    backlog: int = 100_000

"""Assertions about what a Workfile compiles to."""

import json
from textwrap import dedent

from tests.support.catalog import compile_text
from workfile_celery.formats.rendering import render_text
from workfile_celery.plan.canonical import canonical_json, digest, read_plan
from workfile_celery.plan.types import describe

SYNTAX = "document.syntax"
STRUCTURE = "document.structure"
REFERENCE = "document.reference"
TYPE = "document.type"
RESOLUTION = "document.resolution"
CONNECTION = "deployment.connection"
UNSUPPORTED = "unsupported.feature"


def compiled(text, **options):
    return compile_text(dedent(text) if isinstance(text, str) else text, **options)


def valid(text, **options):
    """The plan, which must also survive being printed and read back."""
    report = compiled(text, **options)
    assert report.verdict == "valid", render_text(report)
    assert digest(read_plan(json.loads(canonical_json(report.plan)))) == digest(report.plan)
    return report.plan


def refused(code, text, mentions="", **options):
    """The file's one fault. Any second one is a cascade, and fails the test."""
    report = compiled(text, **options)
    faults = [found for found in report.diagnostics if not found.is_warning]
    assert [found.code for found in faults] == [code], render_text(report) or "the file is valid"
    assert report.verdict == ("invalid" if code.startswith("document.") else "unsupported")
    assert report.plan is None
    assert mentions in f"{faults[0].message} {faults[0].help}", render_text(report)
    return faults[0]


def warnings(text, **options):
    report = compiled(text, **options)
    assert report.verdict == "valid", render_text(report)
    return [found.code for found in report.diagnostics]


def steps(*written, before=""):
    """A Workfile of steps that are each written on one line."""
    return before + "\nsteps:\n" + "".join(f"  - {step}\n" for step in written)


def first_step(text, **options):
    return valid(text, **options).workflow.body.steps[0]


def type_of(expression, text, **options):
    """The static type of an expression at the end of the workflow."""
    plan = valid(dedent(text) + f'\noutputs: {{probe: "{{{{ {expression} }}}}"}}', **options)
    return describe(plan.workflow.result.fields["probe"].type)


def marked(diagnostic):
    return diagnostic.source_line[diagnostic.column - 1 : diagnostic.end_column - 1]

"""Small files that would be enormous, were they expanded. None of them could finish if it were."""

import pytest

from tests.formats.checks import RESOLUTION, SYNTAX, compiled, refused, steps, valid
from workfile_celery.plan.limits import Limits


def schemas(count, template):
    """Schemas that each use the one before, as `PREVIOUS`."""
    lines = [f"  S{n}: {template.replace('PREVIOUS', f'{{$ref: S{n - 1}}}')}\n" for n in range(1, count)]
    return "schemas:\n  S0: {type: object}\n" + "".join(lines)


def chained(count, template):
    return steps("s0: 1", *(f"s{n}: {template.replace('PREVIOUS', f's{n - 1}')}" for n in range(1, count)))


DOUBLING = "{properties: {a: PREVIOUS, b: PREVIOUS}}"
ALIASES = "x-0: &a0 [x]\n" + "".join(f"x-{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 60))
BOMBS = {
    "aliases": (ALIASES + "steps: []", "definition_nodes"),
    "aliased text": (f"x-a: &a {'x' * 2000}\nsteps: [a: [{'*a, ' * 1000}]]", "definition_bytes"),
    "aliased depth": (
        f"x-a: &a {'[' * 40}{']' * 40}\nsteps: [a: {'[' * 40}*a{']' * 40}]",
        "definition_depth",
    ),
    "flow lists": ("steps: " + "[" * 10_000 + "]" * 10_000, "definition_depth"),
    "flow maps": ("steps: " + "{a: " * 10_000 + "}" * 10_000, "definition_depth"),
    "block lists": ("- " * 10_000, "definition_depth"),
    "size": ("#" * 1_100_000, "definition_bytes"),
    "references": (schemas(60, DOUBLING) + "steps: []", "definition_nodes"),
    "alternatives": (schemas(60, "{anyOf: [PREVIOUS, PREVIOUS]}") + "steps: []", "definition_nodes"),
    "chain of references": (schemas(300, "{properties: {a: PREVIOUS}}") + "steps: []", "definition_depth"),
    "defaults": (
        schemas(12, f"{{properties: {{a: {{items: PREVIOUS, default: [{'{}, ' * 50}]}}}}}}") + "steps: []",
        "definition_nodes",
    ),
    "uses of a large type": (
        schemas(14, DOUBLING) + "inputs:\n" + "".join(f"  a{n}: S13\n" for n in range(200)) + "steps: []",
        "definition_nodes",
    ),
    "type expression": (f"inputs: {{a: '{'list[' * 10_000}'}}\nsteps: []", "definition_depth"),
    "inferred size": (chained(60, "{a: '{{ PREVIOUS }}', b: '{{ PREVIOUS }}'}"), "definition_nodes"),
    "inferred depth": (chained(300, "['{{ PREVIOUS }}']"), "definition_depth"),
}


@pytest.mark.parametrize("name", BOMBS)
def test_a_bomb_is_refused_by_the_name_of_its_limit(name):
    text, limit = BOMBS[name]
    refused(SYNTAX, text.encode(), f"limits.{limit}")


@pytest.mark.parametrize(
    ("limit", "exact"), [("definition_bytes", 17), ("definition_depth", 4), ("definition_nodes", 7)]
)
def test_a_limit_is_configurable_and_exact(limit, exact):
    text = "steps: [a: [1]]\n\n".encode("utf-16")
    valid(text, limits=Limits(**{limit: exact}))
    refused(SYNTAX, text, limit, limits=Limits(**{limit: exact - 1}))


def test_a_file_at_the_depth_limit_compiles_and_its_plan_reads_back():
    nested = "[a: 1]"
    for level in range(19):
        nested = f"[e: {{wf.for_each: [1], as: n{level}, steps: {nested}}}]"
    valid(f"steps: {nested}")


def test_checking_stops_after_many_faults():
    report = compiled(steps(*(f"s{n}: '{{{{ nope }}}}'" for n in range(500))))
    assert (report.verdict, len(report.diagnostics)) == ("invalid", 201)
    assert report.diagnostics[-1].code == "warning.too_many_faults"


def write_chain(folder, length, body="CALL"):
    for n in range(length):
        call = f"[a: {{wf.call: f{n + 1}.yaml}}, b: {{wf.call: f{n + 1}.yaml}}]"
        (folder / f"f{n}.yaml").write_text(f"steps: {body.replace('CALL', call)}")
    (folder / f"f{length}.yaml").write_text("steps: []")
    return {"text": (folder / "f0.yaml").read_text(), "path": folder / "f0.yaml"}


def test_calls_that_double_at_each_level_are_compiled_once_each(tmp_path):
    assert len(valid(**write_chain(tmp_path, 32)).callees) == 32


def test_calls_are_bounded_in_depth(tmp_path):
    report = compiled(**write_chain(tmp_path, 33))
    assert {(found.code, "limits.call_depth" in found.message) for found in report.diagnostics} == {
        (RESOLUTION, True)
    }


def test_the_depth_of_a_callee_that_was_compiled_earlier_still_counts(tmp_path):
    write_chain(tmp_path, 2)
    text = steps("near: {wf.call: f1.yaml}", "far: {wf.call: f0.yaml}")
    valid(text, path=tmp_path / "top.yaml", limits=Limits(call_depth=3))
    assert compiled(text, path=tmp_path / "top.yaml", limits=Limits(call_depth=2)).verdict == "invalid"


def test_deep_steps_in_deep_calls_are_a_diagnostic(tmp_path):
    body = "CALL"
    for _ in range(12):
        body = f"[p: {{wf.parallel: {{branch: {body}}}}}]"
    report = compiled(**write_chain(tmp_path, 30, body))
    assert report.verdict == "invalid"
    assert "nested too deeply" in report.diagnostics[0].message


def test_template_files_share_the_size_limit(tmp_path):
    (tmp_path / "a.txt").write_text("x" * 150)
    text = steps("one: {wf.render: [a.txt]}", "two: {wf.render: [a.txt]}")
    refused(SYNTAX, text, "definition_bytes", path=tmp_path / "f.yaml", limits=Limits(definition_bytes=200))

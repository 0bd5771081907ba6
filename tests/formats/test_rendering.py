"""Where a diagnostic points, and how it is shown."""

from pathlib import Path

import pytest

from tests.formats.checks import REFERENCE, STRUCTURE, compiled, marked, refused, steps
from workfile_celery.formats.rendering import render_github, render_json, render_text

BAD_FILES = sorted(Path(__file__).with_name("bad").glob("*.yaml"))


@pytest.mark.parametrize("path", BAD_FILES, ids=lambda path: path.name)
def test_a_bad_file_renders_as_the_text_beside_it(path):
    report = compiled(path.read_bytes(), path=path.name)
    assert render_text(report) == path.with_suffix(".txt").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("scalar", "line"),
    [
        ("x {{ run.id }} {{ nope }}", 3),
        ("'it''s ''{{ nope }}'''", 3),
        (r'"\"\t\u00e9\n\x20\ud83d\ude00\_ 東 {{ nope }}"', 3),
        ('"one \\\n      two\n\n      {{ nope }}"', 6),
        ("one\n      two {{\n      nope }}", 5),
        ("| # nope\n      one\n        two {{ nope }}\n", 5),
        (">-\n      one\n\n      two\n      {{ 1 +\n         nope }}\n", 8),
        ("&anchor !!str '{{ nope }}'", 3),
    ],
)
def test_a_fault_is_marked_inside_any_kind_of_scalar(scalar, line):
    fault = refused(REFERENCE, steps(f"a: {scalar}").encode())
    assert (fault.line, marked(fault)) == (line, "nope")


def test_a_fault_in_an_aliased_value_is_reported_once_where_it_is_written():
    fault = refused(REFERENCE, steps("a: *v", "b: *v", before="x-v: &v '{{ nope }}'"))
    assert (fault.line, fault.pointer) == (1, "/x-v")


def test_json_has_the_documented_fields():
    report = compiled(steps("a: {wf.value: 1, a/b~: 2}"))
    diagnostic = {
        "code": STRUCTURE,
        "message": "`a/b~` is not a key of `wf.value`.",
        "file": "flow.yaml",
        "line": 3,
        "column": 22,
        "end_column": 26,
        "pointer": "/steps/0/a/a~1b~0",
        "help": None,
    }
    assert render_json([report]) == [{"file": "flow.yaml", "verdict": "invalid", "diagnostics": [diagnostic]}]


def test_github_annotations_cannot_be_forged_by_a_file():
    report = compiled('steps: []\n"50%\\n::stop": 1\nnme: x', path="a,b.yaml")
    assert render_github(report).splitlines() == [
        "::error title=document.structure,file=a%2Cb.yaml,line=2,col=1,endColumn=14"
        "::`50%25\\n::stop` is not a key of a Workfile.",
        "::error title=document.structure,file=a%2Cb.yaml,line=3,col=1,endColumn=4"
        "::`nme` is not a key of a Workfile.%0Ahelp: Did you mean `name`?",
    ]


def test_a_warning_is_annotated_as_one():
    assert render_github(compiled(steps("a: “x”"))).startswith("::warning title=warning.curly_quotes,")


@pytest.mark.parametrize(
    "text", ['steps: []\n"\\e[2J\\r": 1', "steps: []\n\x1b[2J: 1", "steps: []\n\u202ea: 1"]
)
def test_control_characters_never_reach_the_terminal(text):
    shown = render_text(compiled(text, path="\x1b.yaml"))
    assert shown.replace("\n", "").isprintable()
    assert "\\x1b.yaml:2:1" in shown


def test_colour_is_optional():
    report = compiled("name: x")
    assert "\x1b[1;31mdocument.structure\x1b[0m" in render_text(report, colour=True)
    assert render_text(compiled("steps: []")) == ""


def test_a_long_line_is_cut_around_the_fault():
    text = steps(f"a: '{'x' * 5000} {{{{ nope }}}} {'y' * 5000}'")
    _, _, source, underline, *_ = render_text(compiled(text)).splitlines()
    assert len(source) < 220
    assert source.index("nope") == underline.index("^^^^")

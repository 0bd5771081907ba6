"""Every kind of file that people write, as they save it: the same result, or a message with the cause."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from workfile_celery.cli.arguments import read_data
from workfile_celery.errors import WorkfileError
from workfile_celery.formats.yaml import load_data
from workfile_celery.plan.limits import Limits

CONFIG = '[workflows.flow.inputs]\nwho = "Zoë"\n'
FLOW = """name: flow
on: {schedule.cron: {cron: "0 9 * * *", timezone: Europe/Berlin}}
inputs:
  who: {type: string, required: true}
steps:
  - text: |
      Olá {{ inputs.who }}
      at {{ run.started_at }}
outputs: {text: "{{ text }}"}
"""
TEST = """tests:
  - name: grüßt
    start: 2026-07-01T09:00:00+02:00
    expect:
      outputs: {text: "Olá Zoë\\nat 2026-07-01T07:00:00Z\\n"}
"""
SAVED = {
    "clean": lambda text: text.encode(),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be": lambda text: text.encode("utf-16-be"),
}


def tabbed_json(text):
    return json.dumps(load_data(text, "", Limits()), indent="\t", ensure_ascii=False)


@pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)
@pytest.mark.parametrize("suffix", ["yaml", "YML", "json"])
def test_a_whole_project_gives_the_same_result(empty, save, suffix):
    spell = tabbed_json if suffix == "json" else str
    empty.write("clean.yaml", FLOW)
    empty.write("mes flux/workfile.toml", save(CONFIG))
    flow = empty.write(f"mes flux/café flow.{suffix}", save(spell(FLOW)))
    empty.write(f"mes flux/café flow.test.{suffix}", save(spell(TEST)))
    data = empty.write(f"mes flux/données.{suffix}", save(spell("who: Zoë\nn: [1, 2.5]\n")))
    assert empty.cli("plan", flow).json["digest"] == empty.cli("plan", "clean.yaml").json["digest"]
    assert [(test["name"], test["passed"]) for test in empty.cli("test", "--json").json["tests"]] == [
        ("grüßt", True)
    ]
    assert read_data(f"@{data}", "--inputs", Limits()) == {"who": "Zoë", "n": [1, 2.5]}


@pytest.mark.slow
def test_an_ascii_locale_and_a_far_time_zone_change_nothing(empty):
    for name, text in {"workfile.toml": CONFIG, "é.yaml": FLOW, "é.test.yaml": TEST}.items():
        empty.write(f"für/{name}", text)
    odd = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0", "TZ": "Pacific/Chatham"}
    command = [Path(sys.executable).with_name("workfile"), "test", "für/é.yaml", "--junit", "ö.xml"]
    done = subprocess.run(command, env=os.environ | odd, capture_output=True, check=False)
    assert (done.returncode, done.stdout.decode().splitlines()[:2]) == (
        0,
        ["für/é.test.yaml", "  ok   grüßt"],
    )
    assert 'name="grüßt"' in Path("ö.xml").read_text(encoding="utf-8")


YAML_HABITS = [
    ("a:\n\tb: 1\n", 2, "indented with a tab"),
    ("\u201ca\u201d: 1\n", 1, "curly quotes"),
    ("x: 1\na: Zoë\n".encode("cp1252"), 2, "Windows-1252"),
    ("a: {b: ${{ x }}}\n", 1, "GitHub Actions"),
    ("```yaml\na: 1\n```\n", 1, "code fence"),
    ("a:\xa01\nb: 2\n", 1, "no-break space"),
    ('// settings\n{\n "a": 1\n}\n', 1, "`//` comments"),
    ("", 1, "empty"),
]


@pytest.mark.parametrize(("text", "line", "cause"), YAML_HABITS)
@pytest.mark.parametrize("name", ["flow.yaml", "flow.test.yaml"])
def test_a_habit_in_a_workflow_or_a_test_is_named(empty, name, text, line, cause):
    empty.write(name, text if isinstance(text, bytes) else text.encode())
    first = empty.cli("validate", name, "--json").json[0]["diagnostics"][0]
    assert (first["line"], cause in first["message"]) == (line, True), first


@pytest.mark.parametrize(
    ("suffix", "text", "line", "cause"),
    [
        *(("yaml", *habit) for habit in YAML_HABITS),
        ("yaml", "a: ${{ secrets.A }}\n", 1, "GitHub Actions"),
        ("json", '{\n"a": \u201cb\u201d}', 2, "curly quotes"),
        ("json", '{"a": ${{ inputs.a }}}', 1, "GitHub Actions"),
        ("json", '{"a": "Zoë"}'.encode("cp1252"), 1, "Windows-1252"),
        ("json", '{"a":\xa01}', 1, "no-break space"),
        ("json", '{"a": [1,]}', 1, "no comma after the last"),
        ("json", '{"a": 1, }', 1, "no comma after the last"),
        ("json", '// x\n{"a": 1}', 1, "no comments"),
        ("json", "{'a': 1}", 1, "double quotes, not single"),
        ("json", '{"a": True}', 1, "lower case"),
        ("json", "{a:1}", 1, "shell may have removed"),
        ("json", "```json\n{}\n```", 1, "code fence"),
        ("json", "", 1, "empty"),
        ("json", '{"a": "http://x \u201c" "b": 1}', 1, "Expecting ','"),
    ],
)
def test_a_habit_in_inputs_or_a_payload_is_named(empty, suffix, text, line, cause):
    empty.write(f"data.{suffix}", text if isinstance(text, bytes) else text.encode())
    with pytest.raises(WorkfileError, match=f"^data.{suffix}:{line}:.*{cause}"):
        read_data(f"@data.{suffix}", "--inputs", Limits())


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("url = \u201cx\u201d", "curly quotes"),
        ("url =\xa0'x'", "no-break space"),
        ("url = 'é'".encode("cp1252"), "Windows-1252"),
        ("url = ${{ secrets.URL }}", "GitHub Actions"),
        ('url = "${{ secrets.URL }}"', "GitHub Actions"),
        ("url = $DATABASE_URL", "env = "),
        ('url = "C:\\Users\\ada"', "single quotes"),
        ("url: x", "`=`"),
        ("```", "code fence"),
    ],
)
def test_a_habit_in_workfile_toml_is_named(empty, line, cause):
    start = b'[connections.db]\n\tconnector = "sql"\n'
    empty.write("workfile.toml", start + (line if isinstance(line, bytes) else line.encode()) + b"\n")
    done = empty.cli("connectors", "log")
    assert (done.code, "workfile.toml:3: " in done.err, cause in done.err) == (2, True, True), done.err

"""Decimals, uuids and dates through files, requests, messages and programs."""

import json
from datetime import date
from decimal import Decimal
from uuid import UUID

import pytest

from tests.connectors.server import Send
from tests.connectors.support import Connected, failure
from tests.support.fleet import Fleet
from workfile_celery.plan import types
from workfile_celery.plan.conform import conformer
from workfile_celery.plan.typed import to_python
from workfile_celery.sdk.connector import declarations_of
from workfile_celery.sdk.plain import to_plain
from workfile_connectors.files import files

ID, DAY = UUID("6f1c3c0e-8d5a-4c1b-9a57-2f6f1d1f0a11"), date(2026, 1, 31)
LONG = "-12345678901234567890.1234567890"
ROWS = [{"amount": Decimal(amount), "ref": ID, "day": DAY} for amount in (LONG, "19.90", "5", "0.00000010")]
ROW = types.Object(
    {"amount": types.Field(types.DECIMAL), "ref": types.Field(types.UUID), "day": types.Field(types.DATE)}
)


@pytest.fixture
def disk(tmp_path):
    return Connected(files, folder=str(tmp_path))


def column(disk, tmp_path, kind, *cells):
    (tmp_path / "a.csv").write_text("\n".join(["n;v", *(f"1;{cell}" for cell in cells)]), encoding="utf-8")
    return [row["v"] for row in to_python(disk.read_csv(path="a.csv", types={"v": kind})["rows"])]


def test_they_come_back_from_csv_as_they_were_written(disk):
    disk.write_csv(path="a.csv", rows=to_plain(ROWS))
    read = disk.read_csv(path="a.csv", types={"amount": "decimal", "ref": "uuid", "day": "date"})
    assert repr(to_python(read["rows"])) == repr(ROWS)


@pytest.mark.parametrize(
    ("cells", "amounts"),
    [
        (["1.234,50", "(0,10)", "7", "2,00-", ""], ["1234.50", "-0.10", "7", "-2.00", None]),
        (['"1,234.50"', ".5", "1E-8", "0E-10"], ["1234.50", "0.5", "1E-8", "0E-10"]),
    ],
)
def test_a_decimal_keeps_the_places_of_its_cell(disk, tmp_path, cells, amounts):
    assert repr(column(disk, tmp_path, "decimal", *cells)) == repr([a and Decimal(a) for a in amounts])


def test_a_uuid_is_read_in_its_usual_spellings(disk, tmp_path):
    assert column(disk, tmp_path, "uuid", ID.hex, f"{{{ID}}}".upper(), ID.urn) == [ID] * 3


@pytest.mark.parametrize(
    ("kind", "cell", "cause"),
    [
        ("decimal", "1,234", "decimal mark"),
        ("decimal", "1.23457E+11", "scientific"),
        ("decimal", "0." + "1" * 20 + "E-999", "too many"),
        ("decimal", "NaN", "plain number"),
        ("uuid", ID.hex[1:], "not a uuid"),
    ],
)
def test_a_cell_that_is_not_exact_is_refused_at_its_line(disk, tmp_path, kind, cell, cause):
    error = failure(lambda: column(disk, tmp_path, kind, cell))
    assert (error.code, error.details, cause in error.message) == ("files.format", {"line": 2}, True)


def test_json_lines_hold_a_decimal_as_a_string_and_give_one_from_a_number_too(disk, tmp_path):
    disk.write_jsonl(path="a.jsonl", rows=to_plain(ROWS))
    text = (tmp_path / "a.jsonl").read_text()
    assert json.loads(text.splitlines()[0]) == {"amount": LONG, "ref": str(ID), "day": "2026-01-31"}
    (tmp_path / "a.jsonl").write_text(text + f'{{"amount": {LONG}, "other": 0.10}}')
    rows = (
        declarations_of(files).actions["read_jsonl"].call(disk.ctx, {"path": "a.jsonl", "encoding": "utf-8"})
    )
    expected = [*ROWS, {"amount": Decimal(LONG), "other": 0.1}]
    assert repr(to_python(conformer(types.ListOf(ROW))(rows["rows"]))) == repr(expected)


CONFIG = """
[connections]
db = { connector = "sql", url = "sqlite:///shop.db" }
disk = { connector = "files", folder = "." }
tools = { connector = "shell", allow = ["sh", "echo"] }
chat = { connector = "slack", webhook_url = { env = "HOOK" } }
"""
WORKFLOW = """
schemas:
  Bill:
    type: object
    required: [amount, ref, day]
    properties:
      amount: {type: string, format: decimal}
      ref: {type: string, format: uuid}
      day: {type: string, format: date}
steps:
  - got: {http.get: {url: "URL/bill", schema: Bill}}
  - b: "{{ got.body }}"
  - loose: "{{ json(b) }}"
  - as_json: {http.post: {url: "URL/", query: "{{ {a: b.amount, r: b.ref, d: [b.day]} }}", json: "{{ b }}"}}
  - as_form:
      http.post: {url: "URL/", query: "{{ loose }}", form: {a: "{{ b.amount }}", b: "{{ loose.amount }}"}}
  - as_parts: {http.post: {url: "URL/", form: {a: "{{ b.amount }}", f: {filename: a.txt, content: x}}}}
  - told: {slack.send: {text: "Due {{ b.amount }}", blocks: [{type: input, value: "{{ b.amount }}"}]}}
  - logged: {log.info: {message: Due, data: "{{ b }}"}}
  - ran:
      shell.run: {args: [echo, "{{ string(b.amount) }}", "{{ loose.amount }}", "{{ b.ref }}", "{{ b.day }}"]}
  - script: {shell.script: {language: sh, code: 'echo "$@"', named: {a: "{{ b.amount }}"}}}
  - sheet: {files.read_csv: {path: bills.csv, types: {amount: decimal, day: date}, schema: Bill}}
  - table: {sql.execute: {sql: "create table bills (amount decimal(10, 2), ref text, day date)"}}
  - saved: {sql.insert_many: {table: bills, rows: "{{ sheet.rows }}"}}
  - due:
      sql.query:
        sql: select * from bills where ref = :ref and amount * 3 > :least
        params: {ref: "{{ b.ref }}", least: "{{ decimal('50') }}"}
        schema: Bill
outputs:
  said: "{{ [ran.stdout, script] }}"
  cents: "{{ due.rows.map(row, int(row.amount * 100)) }}"
  next: "{{ due.rows.map(row, add_months(row.day, 1)) }}"
"""


def test_a_workflow_sends_every_digit_to_each_connector(tmp_path, redis_server, namespace, server):
    (tmp_path / "workfile.toml").write_text(CONFIG)
    (tmp_path / "a.yaml").write_text(WORKFLOW.replace("URL", server.url))
    (tmp_path / "bills.csv").write_text(f"amount;ref;day\n19,99;{ID};31.01.2026\n9,99;{ID};01.02.2026\n")
    bill = f'{{"amount": {LONG}, "ref": "{ID.hex}", "day": "{DAY}"}}'.encode()
    server.replies(Send(200, bill, headers={"Content-Type": "application/json"}), Send(200, b"ok"))
    with Fleet(tmp_path, redis_server.url, namespace, env={"HOOK": server.url}) as fleet:
        fleet.start_worker(concurrency=1)
        run = fleet.json("run", "a.yaml")
    assert run.get("error") is None
    said = [f"{LONG} {LONG} {ID} {DAY}\n", f"--a={LONG}\n"]
    assert run["outputs"] == {"said": said, "cents": [1999], "next": ["2026-02-28"]}
    _, as_json, as_form, as_parts, told = server.requests
    assert json.loads(as_json.body) == {"amount": LONG, "ref": str(ID), "day": str(DAY)}
    assert sorted(as_json.target[2:].split("&")) == [f"a={LONG}", f"d={DAY}", f"r={ID}"]
    assert f"amount={LONG}" in as_form.target and as_form.body.decode() == f"a={LONG}&b={LONG}"
    assert f"\r\n\r\n{LONG}\r\n".encode() in as_parts.body
    assert told.body.decode().count(LONG) == 2

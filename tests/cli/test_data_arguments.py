"""JSON arguments: text, files and standard input."""

import io

import pytest

from workfile_celery.cli.arguments import read_data
from workfile_celery.errors import WorkfileError
from workfile_celery.plan.limits import Limits


@pytest.fixture
def read(tmp_path, monkeypatch):
    def read(source, text):
        argument = text
        if source == "-":
            argument = source
            monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
        elif source != "text":
            argument = f"@{tmp_path / source}"
            (tmp_path / source).write_text(text)
        return read_data(argument, "--payload", Limits())

    return read


@pytest.mark.parametrize("source", ["text", "-", "order.json", "order"])
@pytest.mark.parametrize(
    ("text", "place"),
    [('{"amount": 1,000}', "1:14"), ("{amount:1}", "1:2"), ('{"a": None}', "1:7"), ('{\n"a": }', "2:6")],
)
def test_mistyped_json_is_refused_rather_than_read_as_yaml(read, source, text, place):
    with pytest.raises(WorkfileError, match=f":{place}: This is not valid JSON"):
        read(source, text)


@pytest.mark.parametrize("source", ["text", "order.JSON"])
def test_an_empty_argument_is_not_null(read, source):
    with pytest.raises(WorkfileError, match="not valid JSON"):
        read(source, "")


@pytest.mark.parametrize(("source", "text"), [("-", "a: 1"), ("order", "a: 1"), ("order.yml", "{a: 1}")])
def test_a_file_or_standard_input_may_be_yaml(read, source, text):
    assert read(source, text) == {"a": 1}

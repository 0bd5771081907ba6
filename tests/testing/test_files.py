"""Files in the checker, in the SDK and in tests."""

import asyncio
import io
import zipfile

import pydantic
import pytest

from tests.sdk.support import bind, call, context
from workfile_celery import AsyncClient, Client, WorkfileError
from workfile_celery.plan.conform import Mismatch
from workfile_celery.plan.typed import FileText
from workfile_celery.sdk import Context, File
from workfile_celery.store.codec import Codec
from workfile_celery.testing import Tester, make_file, read_file

DOCS = """
from workfile_celery.sdk import Connector, Context, File

docs = Connector("docs")

@docs.action
def shout(ctx: Context, file: File) -> File:
    with ctx.open_file(file) as source, ctx.create_file(f"loud {file.name}") as out:
        out.write(source.read().upper())
    return out.file

@docs.action(effect="read")
def note(ctx: Context, text: str, gap: int = 0) -> File:
    with ctx.create_file("note.txt") as out:
        out.write(b"." * gap + text.encode())
    return out.file

@docs.action(effect="read")
def text(ctx: Context, file: File) -> str:
    with ctx.open_file(file) as source:
        return source.read().decode()
"""
SHOUT = """
inputs: {doc: {type: file, required: true}}
steps:
  - loud: {docs.shout: {file: "{{ inputs.doc }}"}}
  - text: {docs.text: {file: "{{ loud }}"}}
outputs:
  loud: "{{ loud }}"
  about: "{{ loud.name }} {{ loud.size + 0 }} {{ loud.type }}"
  text: "{{ text }}"
"""


@pytest.fixture
def docs(empty):
    empty.write("docs.py", DOCS)
    empty.write("workfile.toml", 'connectors = ["docs.py"]')
    empty.write("shout.yaml", SHOUT)
    return empty


@pytest.mark.parametrize(
    ("step", "words"),
    [
        ("docs.shout: {file: a.txt}", "must be file, not string"),
        ("docs.shout: {file: {name: a, size: 1, type: a/b}}", "must be file"),
        ('docs.note: {text: "{{ inputs.doc }}"}', "must be string, not file"),
        ('docs.note: {text: "{{ inputs.doc.key }}"}', "no member `key`"),
        ('docs.note: {text: "{{ inputs.doc.size }}"}', "must be string, not int"),
    ],
)
def test_a_file_is_a_type_of_its_own(docs, step, words):
    docs.write("a.yaml", f"inputs: {{doc: {{type: file, required: true}}}}\nsteps: [{{a: {{{step}}}}}]")
    done = docs.cli("validate", "a.yaml")
    assert done.code and words in done.out + done.err


def test_no_data_passes_for_a_file():
    def size(ctx: Context, file: File) -> int:
        return file.size

    real, codec = FileText.of(make_file("abc", "a b%20é.txt")), Codec(None)
    stored = codec.pack([real]).data
    assert codec.unpack(stored, list)[0].python() == real.python()
    assert call(bind(size), file=real) == 3
    for data in (str(real), real.stored(), f"\x01file {real.stored()}", vars(real), stored.decode()):
        with pytest.raises(Mismatch, match="must be a file"):
            call(bind(size), file=codec.unpack(codec.pack([data]).data, list)[0])


def test_a_model_may_hold_a_file_and_a_library_may_write_one():
    class Packed(pydantic.BaseModel):
        file: File

    def pack(ctx, given):
        with ctx.create_file("C:\\out\\a.zip") as out, zipfile.ZipFile(out, "w") as archive:
            archive.writestr(given.file.name, read_file(given.file))
        return Packed(file=out.file)

    pack.__annotations__ = {"given": Packed, "return": Packed}
    packed = call(bind(pack), given={"file": FileText.of(make_file("abc", "a.txt"))})["file"].python()
    with context().open_file(packed) as stream:
        assert (packed.name, zipfile.ZipFile(stream).read("a.txt")) == ("a.zip", b"abc")


def test_a_block_that_raises_gives_no_file():
    with pytest.raises(KeyError), context().create_file("a") as out:
        raise KeyError
    with pytest.raises(RuntimeError):
        _ = out.file


def test_a_test_file_gives_and_expects_files(docs):
    docs.write("flows/a.txt", "abc")
    case = """
        inputs: {doc: {$file: a.txt}},
        mocks: {loud: {returns: {$file: {name: b.csv, base64: QQ0K}}}, text: {returns: x}},
        expect: {calls: {loud: [{file: {$file: {name: a.txt, content: %s}}}]},
          outputs: {text: x, about: b.csv 3 text/csv, loud: {$file: {content: "A\\n"}}}}"""
    case = " ".join(case.split())
    assert docs.faults(SHOUT, case % "abc", "flows/one") == []
    [(_, message)] = docs.faults(SHOUT, case % "abd", "flows/one")
    assert 'content is "abc", not "abd"' in message
    [(_, message)] = docs.faults(SHOUT, case.replace("a.txt}},", "b.txt}},") % "abc", "flows/one")
    assert "there is no file" in message


def test_a_missing_mock_is_suggested_in_a_form_that_works(docs):
    docs.write(
        "shout.test.yaml",
        (case := "tests: [{name: it, inputs: {doc: {$file: {size: 1}}}, mocks: {%s}}]") % "",
    )
    [fault] = docs.cli("test", "--json").json["tests"][0]["failures"]
    suggested = fault["help"].partition(":  ")[2]
    docs.write("shout.test.yaml", case % f"{suggested}, text: {{returns: x}}")
    assert docs.cli("test").code == 0


def test_the_fixture_runs_real_actions_and_mocks_on_files(docs):
    tester, inputs = Tester(docs.root), {"doc": make_file("abc", "a.txt")}
    outputs = tester.run("shout.yaml", inputs=inputs, real="docs.*").outputs
    assert (read_file(outputs["loud"]), outputs["about"]) == (b"ABC", "loud a.txt 3 text/plain")
    mocks = {"loud": lambda file: make_file(read_file(file) * 2)}
    assert tester.run("shout.yaml", inputs=inputs, mocks=mocks, real="text").outputs["text"] == "abcabc"


def test_in_a_dry_run_a_write_gives_an_empty_file(docs):
    outputs = (
        Tester(docs.root).run("shout.yaml", inputs={"doc": make_file("a")}, real="text", dry_run=True).outputs
    )
    assert (outputs["loud"].size, outputs["text"]) == (0, "")


def test_clients_upload_and_download_under_the_fixture(docs):
    async def in_a_loop():
        client = AsyncClient()
        return await client.read_file(await client.upload(b"abc"))

    with Tester(docs.root) as tester:
        tester.real("docs.*")
        client = Client()
        loud = client.start("shout", {"doc": client.upload(docs.write("a.txt", "abc"))}).result()["loud"]
        client.download(loud, docs.root / "a.txt")
        assert (loud.name, (docs.root / "a.txt").read_text()) == ("loud a.txt", "ABC")
        assert asyncio.run(in_a_loop()) == b"abc"
        for bad in (docs.root / "none.txt", docs.root, io.StringIO("text"), 5):
            with pytest.raises(WorkfileError):
                client.upload(bad)


@pytest.mark.parametrize("gap", [0, 256 * 1024 - 3])
def test_what_repeats_a_secret_or_comes_from_a_sensitive_file_is_sensitive(docs, gap):
    docs.write(
        "secret.yaml",
        f"""
        inputs: {{pin: {{type: string, required: true, sensitive: true}}}}
        steps:
          - plain: {{docs.note: {{text: hello}}}}
          - told: {{docs.note: {{text: "pin {{{{ inputs.pin }}}}", gap: {gap - 4 if gap else 0}}}}}
          - text: {{docs.text: {{file: "{{{{ plain }}}}"}}}}
          - loud: {{docs.shout: {{file: "{{{{ told }}}}"}}}}
        outputs: {{text: "{{{{ text }}}}", size: "{{{{ told.size }}}}", loud: "{{{{ loud }}}}"}}
        """,
    )
    expect = {"outputs": {"text": "hello", "size": {"$withheld": True}, "loud": {"$withheld": True}}}
    Tester(docs.root).run("secret.yaml", inputs={"pin": "Hunter22"}, real="docs.*", expect=expect)

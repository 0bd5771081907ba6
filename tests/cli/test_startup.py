"""`workfile validate` starts quickly because of what it does not import."""

import subprocess
import sys

import pytest

PROGRAM = """
import atexit, pathlib, sys
atexit.register(lambda: pathlib.Path("modules").write_text(" ".join(sys.modules)))
from workfile_celery.cli import main
main()
"""
LIBRARIES = {
    "lark",
    "msgspec",
    "re2",
    "ruamel",
    "typing_extensions",
    "workfile_celery",
    "workfile_connectors",
}
PACKAGES = {"cli", "errors", "expressions", "formats", "plan", "project", "sdk"}
VALID = "steps: [{pause: {wf.wait_for: {event.received: {name: paid}}}}]\noutputs: {sum: '{{ 1 + 1 }}'}\n"


def python(folder, *arguments):
    done = subprocess.run(
        [sys.executable, *arguments], cwd=folder, capture_output=True, text=True, check=False
    )
    return done.returncode, done.stdout, done.stderr


def test_it_imports_only_what_a_check_needs(tmp_path):
    (tmp_path / "flow.yaml").write_text(VALID)
    _, at_start, _ = python(tmp_path, "-c", "import sys; print(*sys.modules)")
    assert python(tmp_path, "-c", PROGRAM, "validate", "flow.yaml") == (0, "", "flow.yaml: valid\n")
    modules = set((tmp_path / "modules").read_text().split()) - set(at_start.split())
    roots = {name.partition(".")[0] for name in modules}
    others = {root for root in roots - sys.stdlib_module_names if not root.startswith(("_", "cython"))}
    assert others <= LIBRARIES
    assert {name.split(".")[1] for name in modules if name.startswith("workfile_celery.")} <= PACKAGES
    assert not roots & {"asyncio", "ssl", "multiprocessing"}


@pytest.mark.parametrize(("path", "code"), [(".", 1), ("missing.yaml", 1)])
def test_it_answers_the_same_without_the_parser_as_with_it(tmp_path, path, code):
    (tmp_path / "good.yaml").write_text(VALID)
    (tmp_path / "bad.yaml").write_text("steps: [{pause: {wf.wiat: 1s}}]\n")
    direct = python(tmp_path, "-c", PROGRAM, "validate", path)
    assert direct == python(tmp_path, "-c", PROGRAM, "validate", path, "--format", "text")
    assert direct[0] == code

import pytest

from workfile_celery.errors import WorkfileError
from workfile_celery.plan.limits import Limits
from workfile_celery.project import load_project

DAY_MS = 86_400_000


def test_the_project_is_the_nearest_folder_with_the_file(make_project, tmp_path, monkeypatch):
    make_project("[limits]\nbacklog = 5", {"a/b/flow.yaml": ""})
    monkeypatch.chdir(tmp_path / "a/b")
    assert (load_project().root, load_project().limits) == (tmp_path, Limits(backlog=5))


def test_without_the_file_it_is_the_folder_itself_with_defaults(tmp_path):
    project = load_project(tmp_path)
    assert (project.root, project.limits, project.deployment_inputs("a")) == (tmp_path, Limits(), {})
    assert list(vars(project.retention).values()) == [*(days * DAY_MS for days in (7, 30, 7, 1, 90)), {}]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le"])
def test_the_file_reads_the_same_however_it_was_saved(make_project, encoding):
    text = '[retention]\r\nended = "2d"\r\n[workflows.a.inputs]\r\ncity = "Zürich"\r\n'
    project = make_project(text.encode(encoding))
    assert (project.retention.ended_ms, project.deployment_inputs("a")) == (2 * DAY_MS, {"city": "Zürich"})


def test_deployment_inputs_are_json_that_callers_cannot_change(make_project):
    project = make_project("[workflows.a.inputs]\nat = 2026-01-01T09:00:00+01:00\ndays = [2026-01-02]")
    project.deployment_inputs("a")["days"].clear()
    assert project.deployment_inputs("a") == {"at": "2026-01-01T08:00:00Z", "days": ["2026-01-02"]}


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        ('# a\nconectors = [\n"a.py",\n]\n', 2, "no key conectors. Did you mean connectors?"),
        ('connectors = "a.py"', 1, "must be a list of strings"),
        ("[limits]\nbacklog = 1\nvalue_byte = 2", 3, "in [limits]. Did you mean value_bytes?"),
        ("[limits]\nzzz = 2\n", 2, "The keys are definition_bytes"),
        ("[limits]\n\nbacklog = true\n", 3, "limits.backlog must be a positive integer"),
        ("limits = 3", 1, "must be a table"),
        ("[retention]\nevents = 7", 2, "positive duration"),
        ('[retention]\nevents = "1 week"', 2, "is not a duration"),
        ('[workflows.a]\nregion = "eu"', 2, "no key region in [workflows.a]"),
        ('\n[connections.db]\nurl = "x"', 2, "must name its connector"),
        ('[connections.a]\nconnector = "x"\ndefault = "yes"', 3, "true or false"),
        ('[connections.a]\nconnector = "x"\nscopes = "read"', 3, "list of strings"),
        ('[connections.a]\nconnector = "x"\noverlay = {custom = 1}', 3, "must be a table"),
        ('[connections.a]\nconnector = "x"\nurl = {env = 1}', 3, "url.env must be a name"),
        ('[connections.a]\nconnector = "x"\nurl = [{env = "A", file = "b"}]', 3, "not both"),
        ('[connections.a]\nconnector = "x"\nrate_limit = "often"', 3, "a count and a duration"),
        (
            "[connections]\na = {connector='x', default=true}\nb = {connector='x', default=true}",
            3,
            "Both a and b",
        ),
        ("a = 1\nb = = 2\n", 2, "not valid TOML"),
        ('a = 1\nb = "open', 2, "not valid TOML"),
        (b'a = 1\nb = "Z\xfcrich"', 2, "not UTF-8"),
    ],
)
def test_a_fault_is_reported_with_file_line_and_cause(make_project, tmp_path, text, line, cause):
    with pytest.raises(WorkfileError) as caught:
        make_project(text)
    assert caught.value.message.startswith(f"{tmp_path / 'workfile.toml'}:{line}: ")
    assert cause in caught.value.message


def test_a_file_that_cannot_be_read_is_reported_rather_than_passed_over(tmp_path):
    (tmp_path / "workfile.toml").symlink_to("nowhere")
    with pytest.raises(WorkfileError, match="cannot be read"):
        load_project(tmp_path)


def test_workflow_files_leave_out_what_is_not_the_projects(make_project, tmp_path):
    own = ["a.yaml", "flows/b.yml", "flows/c.json"]
    others = [".git/a.yaml", ".hidden.yaml", "node_modules/p/a.json", "env/pyvenv.cfg", "env/lib/a.yaml"]
    others += ["nested/workfile.toml", "nested/a.yaml", "notes.txt"]
    project = make_project("", dict.fromkeys(own + others, ""))
    assert project.catalog.workflow_files() == [tmp_path / name for name in own]

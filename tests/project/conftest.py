import sys
import textwrap

import pytest

from workfile_celery.project import load_project


@pytest.fixture
def make_project(tmp_path, monkeypatch):
    """Writes workfile.toml and other files, and afterwards forgets the modules that were imported."""
    monkeypatch.setattr(sys, "path", list(sys.path))

    def make(config="", files=None):
        for name, content in {"workfile.toml": config, **(files or {})}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            data = content if isinstance(content, bytes) else textwrap.dedent(content).encode()
            (tmp_path / name).write_bytes(data)
        return load_project(tmp_path)

    yield make
    ours = [
        name for name, module in sys.modules.items() if str(tmp_path) in repr(vars(module).get("__spec__"))
    ]
    for name in ours:
        del sys.modules[name]

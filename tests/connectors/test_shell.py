import os
import select
import signal
import subprocess
import sys
import threading

import pytest

from tests.connectors.support import Connected, failure, objections
from workfile_celery.sdk import UnknownOutcome
from workfile_connectors.shell import process, shell

# It starts a grandchild, and both ignore SIGTERM. Both hold the pipe `alive` open for as long as they live.
STUBBORN = ["sh", "-c", "trap '' TERM; exec 3>alive; sleep 60 & echo >&3; wait"]


@pytest.fixture
def run(tmp_path):
    return Connected(shell, allow=["*"], folder=str(tmp_path), max_output_bytes=300_000).run


class Lifeline:
    def __init__(self, descriptor):
        self.descriptor = descriptor

    def read(self):
        assert select.select([self.descriptor], [], [], 20)[0], "the processes are silent"
        return os.read(self.descriptor, 10)

    def all_have_died(self):
        while self.read():
            pass
        return True


@pytest.fixture
def alive(tmp_path):
    os.mkfifo(tmp_path / "alive")
    descriptor = os.open(tmp_path / "alive", os.O_RDONLY | os.O_NONBLOCK)
    yield Lifeline(descriptor)
    os.close(descriptor)


def test_arguments_are_text_and_no_shell_reads_them(run):
    text = "$(echo x); `echo y` * 'é' > out"
    assert run(args=["printf", "%s", text]) == {
        "exit_code": 0,
        "stdout": text,
        "stderr": "",
        "truncated": False,
    }


def test_only_an_allowed_program_runs():
    limited = Connected(shell, allow=["true", "no-such-program"])
    assert limited.run(args=["true"])["exit_code"] == 0
    assert [
        failure(limited.run, args=[name]).code for name in ("false", "./true", "true x", "no-such-program")
    ] == [*["shell.denied"] * 3, "shell.start"]


def test_a_script_is_found_in_the_folder(run, tmp_path):
    (tmp_path / "job").write_text("#!/bin/sh\npwd -P")
    assert failure(run, args=["./job"]).code == "shell.start"
    (tmp_path / "job").chmod(0o755)
    assert run(args=["./job"])["stdout"] == f"{tmp_path.resolve()}\n"


def test_the_workers_variables_are_not_passed_on(monkeypatch):
    monkeypatch.setenv("WORKER_ONLY", "private")
    run = Connected(shell, allow=["env"], variables={"A": "connection"}).run
    lines = run(args=["env"], env={"A": "step", "B": "step"})["stdout"].splitlines()
    assert {"A=connection", "B=step"} <= set(lines)
    assert "WORKER_ONLY=private" not in lines
    assert failure(run, args=["env"], env={"LD_PRELOAD": "x"}).code == "shell.request"
    assert objections(shell, "run", args=[], env={"A=": ""}, timeout="0s").keys() == {
        "args",
        "env",
        "timeout",
    }


def test_an_exit_code_is_an_error_unless_it_is_expected(run):
    args = ["sh", "-c", r"printf 'a\377'; echo why >&2; exit 3"]
    error = failure(run, args=args)
    assert (error.code, error.retryable) == ("shell.exit", False)
    assert error.details == run(args=args, ok_codes=[3])
    assert (error.details["stdout"], error.details["stderr"]) == ("a\ufffd", "why\n")


def test_large_input_and_output_do_not_block_and_output_is_capped(run):
    assert run(args=["cat"], stdin="x" * 300_000) == {
        "exit_code": 0,
        "stdout": "x" * 300_000,
        "stderr": "",
        "truncated": False,
    }
    capped = run(args=["cat"], stdin="x" * 2_000_000)
    assert (len(capped["stdout"]), capped["truncated"]) == (300_000, True)
    assert run(args=["true"], stdin="x" * 2_000_000)["exit_code"] == 0


def test_death_by_a_signal_is_ambiguous(run):
    with pytest.raises(UnknownOutcome, match="signal 9"):
        run(args=["sh", "-c", "kill -9 $$"])


def test_what_a_program_leaves_running_is_killed_and_not_waited_for(run, alive):
    assert run(args=["sh", "-c", "exec 3>alive; sleep 600 & echo done"])["stdout"] == "done\n"
    assert alive.all_have_died()


def test_the_group_dies_at_its_timeout(run, alive, monkeypatch):
    monkeypatch.setattr(process, "_GRACE_S", 0.05)
    with pytest.raises(UnknownOutcome, match="timeout"):
        run(args=STUBBORN, timeout="500ms")
    assert alive.read() == b"\n"
    assert alive.all_have_died()


def test_a_program_may_clean_up_at_its_timeout(run, tmp_path):
    with pytest.raises(UnknownOutcome):
        run(args=["sh", "-c", "trap 'touch tidy; exit' TERM; sleep 60 & wait"], timeout="500ms")
    assert (tmp_path / "tidy").exists()


def test_the_group_dies_when_the_action_is_interrupted(run, alive):
    class Interrupted(BaseException):
        pass

    def interrupt(*_):
        raise Interrupted

    main = threading.get_ident()
    previous = signal.signal(signal.SIGUSR1, interrupt)
    threading.Thread(target=lambda: alive.read() and signal.pthread_kill(main, signal.SIGUSR1)).start()
    try:
        with pytest.raises(Interrupted):
            run(args=STUBBORN)
    finally:
        signal.signal(signal.SIGUSR1, previous)
    assert alive.all_have_died()


def test_the_group_dies_when_the_worker_is_killed(alive, tmp_path):
    program = f"""
from types import SimpleNamespace
from workfile_connectors.shell import ShellConnection, run
run(SimpleNamespace(connection=ShellConnection(["sh"])), {STUBBORN!r})"""
    with subprocess.Popen([sys.executable, "-c", program], cwd=tmp_path) as worker:
        try:
            assert alive.read() == b"\n"
        finally:
            worker.kill()
    assert alive.all_have_died()

"""Real workers, beats and commands around one project folder."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support.forking import run_forked
from tests.support.waiting import wait_until

# -P keeps the working directory off the import path, as the `workfile` script does.
WORKFILE = (sys.executable, "-P", "-m", "workfile_celery")
SECRET_KEY = "a-key-for-tests-only-0123456789abcdef"


def live_processes():
    """The process group of each process that has not ended, by process id."""
    if not Path("/proc/self/stat").exists():
        listing = subprocess.check_output(["ps", "-Ao", "pid=,pgid=,stat="], text=True)
        rows = [line.split() for line in listing.splitlines()]
        return {int(pid): int(group) for pid, group, state in rows if not state.startswith("Z")}
    groups = {}
    for entry in filter(lambda entry: entry.name.isdigit(), Path("/proc").iterdir()):
        with contextlib.suppress(OSError, ValueError):
            state, _parent, group, *_ = (entry / "stat").read_bytes().rpartition(b")")[2].split()
            if state not in (b"Z", b"X"):
                groups[int(entry.name)] = int(group)
    return groups


class Process:
    """A command in a process group of its own, with its output in a file."""

    def __init__(self, command, cwd, env, log_path):
        self.command = command
        self._log_path = log_path
        self._killed = False
        with log_path.open("ab") as log:
            self._process = subprocess.Popen(
                command,
                cwd=cwd,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self.pid = self._process.pid

    def log(self):
        return self._log_path.read_text(errors="replace")

    def alive(self):
        return self._process.poll() is None

    def wait(self, timeout=30):
        return self._process.wait(timeout)

    def signal(self, sig, *, group=None):
        """SIGSTOP and SIGCONT go to the whole group, to freeze a pool too; others to the main process."""
        if group is None:
            group = sig in (signal.SIGSTOP, signal.SIGCONT)
        if group:
            os.killpg(self.pid, sig)
        else:
            self._process.send_signal(sig)

    def terminate(self, timeout=30):
        """Ask for a graceful stop, wait for it, and return the exit code."""
        self._process.terminate()
        return self.wait(timeout)

    def kill(self):
        """Kill the whole process group and wait until none of it is left."""
        if self._killed:
            return
        # macOS answers "not permitted" for a group that holds only zombies.
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, signal.SIGKILL)
        self._process.wait()
        wait_until(lambda: self.pid not in live_processes().values(), what=f"group {self.pid} to end")
        self._killed = True


class Fleet:
    """Leaving the `with` block kills what it started, and prints the logs for pytest to show on failure.

    A variable set to None in `env` is removed, so `redis_url=None` means the embedded stack.
    """

    def __init__(self, root, redis_url, namespace, lease="2s", env=None):
        self.root = Path(root)
        self.env = _overlaid(
            os.environ,
            {
                "WORKFILE_REDIS_URL": redis_url,
                "WORKFILE_NAMESPACE": namespace,
                "WORKFILE_LEASE": lease,
                "WORKFILE_SECRET_KEY": SECRET_KEY,
                "PYTHONUNBUFFERED": "1",
                **(env or {}),
            },
        )
        self.processes = []
        self.prints_logs = True
        self._logs = Path(tempfile.mkdtemp(prefix="workfile-fleet-"))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def start(self, *arguments, env=None):
        """Run any `workfile` command in the background. It does not wait for it to be ready."""
        return self.start_program(*WORKFILE, *arguments, env=env)

    def start_program(self, *command, env=None):
        log_path = self._logs / f"{len(self.processes)}.log"
        process = Process([*map(str, command)], self.root, _overlaid(self.env, env), log_path)
        self.processes.append(process)
        return process

    def start_worker(self, concurrency=2, pool=None, env=None):
        return self.start(
            "worker", "--concurrency", concurrency, *(["--pool", pool] if pool else []), env=env
        )

    def start_beat(self, env=None):
        return self.start("beat", env=env)

    def cli(self, *arguments, input=None, env=None, timeout=60):
        # A variable may be one that Python reads as it starts, and the embedded stack outlives a fork.
        if env is None and "WORKFILE_REDIS_URL" in self.env:
            return run_forked([*map(str, arguments)], self.root, self.env, input or "", timeout)
        return subprocess.run(
            [*WORKFILE, *map(str, arguments)],
            cwd=self.root,
            env=_overlaid(self.env, env),
            input=input or "",
            capture_output=True,
            text=True,
            timeout=timeout,
            check=False,
        )

    def json(self, *arguments, **options):
        """What the command prints with `--json`, whatever its exit code."""
        done = self.cli(*arguments, "--json", **options)
        try:
            return json.loads(done.stdout)
        except ValueError:
            raise AssertionError(f"exit {done.returncode}, no JSON:\n{done.stdout}\n{done.stderr}") from None

    def close(self):
        with contextlib.ExitStack() as cleanup:
            cleanup.callback(shutil.rmtree, self._logs, ignore_errors=True)
            for process in self.processes:
                cleanup.callback(process.kill)
            for process in self.processes if self.prints_logs else ():
                print(f"--- {' '.join(process.command[len(WORKFILE) :])}\n{process.log()[-5000:]}")
            self.processes = []


def _overlaid(env, changes):
    return {name: str(value) for name, value in {**env, **(changes or {})}.items() if value is not None}

"""A temporary folder and the servers that run in it, all on loopback and all stopped at the end."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Final

HOST: Final = "127.0.0.1"
ROOT: Final = Path(__file__).resolve().parent.parent
# Settings of the caller's that would point a contender at other servers, or turn its telemetry on.
_FOREIGN: Final = ("CELERY_", "DBOS_", "OTEL_", "PREFECT_", "TEMPORAL_", "WORKFILE_")


class Sandbox:
    def __init__(self, folder: Path, cleanup: ExitStack) -> None:
        self.folder = folder
        self.cleanup = cleanup
        self.log = folder / "log"
        self._processes: list[tuple[str, subprocess.Popen[bytes]]] = []

    def start(
        self,
        role: str,
        *command: object,
        env: Mapping[str, str] | None = None,
        user: str | None = None,
        stop: signal.Signals = signal.SIGKILL,
    ) -> None:
        with self.log.open("ab") as log:
            process = subprocess.Popen(
                list(map(str, command)),
                cwd=self.folder,
                env={**os.environ, "PYTHONPATH": str(ROOT), **(env or {})},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                user=user,
                start_new_session=True,
            )
        self._processes.append((role, process))
        self.cleanup.callback(_stop, process, stop)

    def start_redis(self, program: str = "redis-server") -> str:
        """With an fsync for every commit. Returns its URL."""
        port = free_port()
        durable = ("--appendonly", "yes", "--appendfsync", "always", "--save", "")
        self.start("store", program, "--bind", HOST, "--port", port, *durable)
        self.wait_until(lambda: is_listening(port))
        return f"redis://{HOST}:{port}/0"

    def start_postgres(self, role: str = "store") -> str:
        """With its default, durable settings. Returns its URL."""
        initdb = find_initdb()
        if initdb is None:
            sys.exit("This needs PostgreSQL's server, and there is no initdb on PATH.")
        programs, port = initdb.parent, free_port()
        # PostgreSQL refuses to run as root.
        user = "nobody" if os.geteuid() == 0 else None
        if user:
            shutil.chown(self.folder, user)
        creating = [
            initdb,
            "--pgdata=data",
            "--username=bench",
            "--auth=trust",
            "--encoding=UTF8",
            "--no-sync",
        ]
        subprocess.run(creating, cwd=self.folder, user=user, check=True, stdout=subprocess.DEVNULL)
        serving = (programs / "postgres", "-D", "data", "-h", HOST, "-p", port, "-k", "")
        self.start(role, *serving, user=user, stop=signal.SIGQUIT)
        asking = [programs / "pg_isready", "--quiet", f"--host={HOST}", f"--port={port}"]
        self.wait_until(lambda: subprocess.run(asking, check=False).returncode == 0)
        return f"postgresql://bench:bench@{HOST}:{port}/postgres"

    def wait_until(self, condition: Callable[[], object], pause_s: float = 0.05) -> None:
        while not condition():
            for role, process in self._processes:
                if process.poll() is not None:
                    raise RuntimeError(f"The {role} has exited with {process.returncode}.")
            time.sleep(pause_s)

    def wait_for_workers(self, count: int) -> None:
        self.wait_until(lambda: len(list(self.folder.glob("ready.*"))) >= count)

    def pids(self, role: str) -> list[int]:
        return [pid for named, process in self._processes if named == role for pid in _family(process.pid)]

    def cpu_seconds(self) -> dict[str, float]:
        """Used so far by each role's processes, and by this one."""
        used = {role: sum(map(process_cpu_seconds, self.pids(role))) for role, _ in self._processes}
        return used | {"client": time.process_time()}


@contextmanager
def sandbox(patience_s: int) -> Iterator[Sandbox]:
    for name in [name for name in os.environ if name.startswith(_FOREIGN)]:
        del os.environ[name]
    signal.signal(signal.SIGALRM, lambda *_: sys.exit(f"Not done within {patience_s} s."))
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("Terminated."))
    signal.alarm(patience_s)
    with tempfile.TemporaryDirectory(prefix="workfile-bench-") as folder, ExitStack() as cleanup:
        box = Sandbox(Path(folder), cleanup)
        box.log.touch()
        try:
            yield box
        except BaseException:
            print(box.log.read_text(errors="replace")[-4000:], file=sys.stderr)
            raise
        finally:
            signal.alarm(0)


def announce_ready(**_: object) -> None:
    """For a worker, whose working directory is the sandbox."""
    Path(f"ready.{os.getpid()}").touch()


def find_initdb() -> Path | None:
    found = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    return Path(found).resolve() if found else None


def free_port() -> int:
    with socket.create_server((HOST, 0)) as listener:
        return int(listener.getsockname()[1])


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


def peak_memory_mb(pid: int) -> float:
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6


def memory_share_mb(pid: int) -> float:
    """A page that processes share is divided among them."""
    totals = Path(f"/proc/{pid}/smaps_rollup").read_text()
    return int(totals.partition("Pss:")[2].split()[0]) * 1024 / 1e6


def _family(pid: int) -> Iterator[int]:
    yield pid
    with suppress(OSError):
        for listing in Path(f"/proc/{pid}/task").glob("*/children"):
            for child in listing.read_text().split():
                yield from _family(int(child))


def process_cpu_seconds(pid: int) -> float:
    try:
        user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    except OSError:
        return 0.0
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def _stop(process: "subprocess.Popen[bytes]", stop: signal.Signals) -> None:
    with suppress(ProcessLookupError):
        os.killpg(process.pid, stop)
        with suppress(subprocess.TimeoutExpired):
            process.wait(5)
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()

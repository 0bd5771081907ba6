"""The process in which jq runs. It imports nothing of the project, and is given no environment.

A request is three lines: seconds of processor time, the program as a JSON string, and its input as JSON.
The answer is one line: `=` and the program's one output, which is a text; or `!` and jq's error as JSON.
The system ends the process if a program outruns its time or memory.
"""

import contextlib
import functools
import json
import os
import resource
import signal
import sys

_MEMORY_BYTES = 1024**3
_LONGEST_ANSWER = 64 * 1024**2
_LONGEST_ERROR = 2_000


def main() -> None:
    sys.path[:] = [*sys.path, sys.argv[1]]
    import jq

    os.environ.clear()
    for kind, most in ((resource.RLIMIT_CORE, 0), (resource.RLIMIT_AS, _MEMORY_BYTES)):
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(kind, (most, most))
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    compiled = functools.lru_cache(512)(jq.compile)
    requests, answers = sys.stdin.buffer, sys.stdout.buffer
    answers.write(b"ready\n")
    answers.flush()
    while seconds := requests.readline():
        source, given = json.loads(requests.readline()), requests.readline().decode()
        signal.setitimer(signal.ITIMER_PROF, float(seconds))
        try:
            program = compiled(source)
            answer = "=" + (next(iter(program.input_text(given)), "[]") if given.strip() else "[]")
        except ValueError as error:
            answer = "!" + json.dumps(str(error)[:_LONGEST_ERROR])
        signal.setitimer(signal.ITIMER_PROF, 0)
        if len(answer) > _LONGEST_ANSWER:
            raise MemoryError
        answers.write(answer.encode(errors="replace") + b"\n")
        answers.flush()


if __name__ == "__main__":
    main()

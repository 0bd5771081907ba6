"""Starts the deciding process. Its orders come on standard input, since they hold secrets."""

import signal
import sys
import threading

if __name__ == "__main__":
    stop = threading.Event()
    # Before the slow imports, in the middle of which Ctrl-C would print a traceback.
    for stopping in (signal.SIGTERM, signal.SIGINT, signal.SIGQUIT):
        signal.signal(stopping, lambda *_: stop.set())

    from workfile_celery.worker.deciding.process import serve

    serve(sys.stdin.buffer.read(), stop)

"""Run fulfil_order.yaml against a small local shop whose payment service is busy the first time."""

import json
import os
import shlex
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

ORDER = {"id": "A-1001", "customer": "cus_42", "total": 4250, "items": ["kettle", "teapot"]}


class Shop(BaseHTTPRequestHandler):
    seen_keys: set[str] = set()

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        key = self.headers.get("Idempotency-Key", "")
        busy = self.path == "/charges" and key not in self.seen_keys
        self.seen_keys.add(key)
        body = json.dumps({"error": "Try again."} if busy else {"id": f"{self.path[1:3]}_7001"}).encode()
        self.send_response(503 if busy else 201)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: object) -> None:
        pass


def main() -> int:
    shop = ThreadingHTTPServer(("127.0.0.1", 0), Shop)
    threading.Thread(target=shop.serve_forever, daemon=True).start()
    # With no WORKFILE_REDIS_URL the commands use a private Redis, so the demo touches no real deployment.
    env = {name: value for name, value in os.environ.items() if not name.startswith("WORKFILE_")}
    env["SHOP_URL"] = f"http://127.0.0.1:{shop.server_port}"
    folder = Path(__file__).parent

    def workfile(*arguments: str) -> None:
        print(f"\n$ workfile {shlex.join(arguments)}", flush=True)
        subprocess.run(["workfile", *arguments], cwd=folder, env=env, check=True)

    try:
        workfile("validate", "fulfil_order.yaml")
        workfile("run", "fulfil_order.yaml", "--payload", json.dumps(ORDER))
        newest = subprocess.check_output(["workfile", "runs", "--json"], cwd=folder, env=env)
        run = json.loads(newest)[0]["id"]
        workfile("history", run, "--text")
        workfile("replay", run)
    except subprocess.CalledProcessError as failure:
        return failure.returncode
    except KeyboardInterrupt:
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(main())

"""What the editor opens with for a new workflow: a small valid one in each format."""

import json
from typing import Final

FORMATS: Final = {
    "workfile": "Workfile",
    "serverless": "Serverless Workflow 1.0",
    "notifications": "Notification workflow",
}
_SOURCES: Final = {
    "workfile": """\
name: NAME

inputs:
  who: {type: string, default: world}

steps:
  - greeting: "Hello, {{ inputs.who }}."
  - pause:
      wf.wait: {for: 2s}

outputs:
  greeting: "{{ greeting }}"
""",
    "serverless": """\
document:
  dsl: "1.0.0"
  namespace: default
  name: NAME
  version: "0.1.0"
do:
  - pause:
      wait: {seconds: 2}
  - greet:
      set:
        greeting: ${ "Hello, " + (.who // "world") + "." }
""",
    "notifications": """\
{
  "key": NAME,
  "name": NAME,
  "category": "general",
  "steps": [
    {"id": "pause", "kind": "delay", "duration": "PT2S"},
    {"id": "done", "kind": "noop"}
  ]
}
""",
}


def starter(format: str, name: str) -> str:
    return _SOURCES.get(format, _SOURCES["workfile"]).replace("NAME", json.dumps(name, ensure_ascii=False))

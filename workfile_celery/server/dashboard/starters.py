"""What the editor opens with for a new workflow: a small valid one in each format."""

import json
from string import Template
from typing import Final

from workfile_celery.notifications.categories import Categories
from workfile_celery.store.store import Store

FORMATS: Final = {
    "workfile": "Workfile",
    "serverless": "Serverless Workflow 1.0",
    "notifications": "Notification workflow",
}
_SOURCES: Final = {
    "workfile": """\
name: $name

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
  name: $name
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
  "key": $name,
  "name": $name,
  "category": $category,
  "steps": [
    {"id": "pause", "kind": "delay", "duration": "PT2S"},
    {"id": "done", "kind": "noop"}
  ]
}
""",
}


def starter(format: str, name: str, store: Store) -> str:
    source = Template(_SOURCES.get(format, _SOURCES["workfile"]))
    categories = Categories(store).all() if format == "notifications" else []
    given = {"name": name, "category": categories[0].key if categories else "general"}
    return source.safe_substitute(
        {word: json.dumps(text, ensure_ascii=False) for word, text in given.items()}
    )

name: alert

on:
  workflow.changed: {status: [failed, held]}     # of every workflow but this one

steps:
  - tell:
      slack.send:
        text: |-
          A run of {{ change.workflow }} is {{ change.status }} at {{ change.error.step ?? 'no step' }}.
          {{ change.error.code ?? 'unknown' }}: {{ change.error.message ?? '' }}
          workfile show {{ change.run }}
      on_unknown: retry           # an alert sent twice is better than none

initial: open
states:
  open:
    accepts: {tries: {type: integer}}
    next:
      - {when: tries > 3, goto: closd}
  closed:
    final: true
    steps:
      - note: "東京: {{ later }}"
      - later: 1

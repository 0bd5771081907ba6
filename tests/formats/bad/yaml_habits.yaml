steps:
  - a: {{ run.id }}
  - b:
      wf.value: 1
      when: ! run.dry_run
  - c: “{{ a }}”
  - d:
	wf.value: 2

name: drill

inputs:
  fail: {type: bool, default: true}

steps:
  - trouble:
      wf.fail: drill.failed
      message: This is only a drill.
      when: inputs.fail

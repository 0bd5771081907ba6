tests:
  - name: fails
    expect:
      error: {code: drill.failed}

  - name: succeeds when told to
    inputs: {fail: false}
    expect:
      steps: {trouble: skipped}

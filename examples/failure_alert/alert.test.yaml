tests:
  - name: says what failed, and sends it again if that is in doubt
    payload:
      run: r1
      workflow: drill
      status: failed
      error: {step: trouble, code: drill.failed, message: This is only a drill., details: null}
    mocks:
      tell: [{unknown: lost}, {returns: {channel: null, ts: null}}]
    expect:
      calls:
        tell:
          - &alert {text: {$matches: "^A run of drill is failed at trouble"}}
          - *alert

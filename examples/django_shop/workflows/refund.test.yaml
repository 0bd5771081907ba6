mocks:
  ask: {returns: null}
  pay_back: {returns: null}
  decline: {returns: null}

tests:
  - name: the manager approves
    payload: &request {order: 0b0e7a52-6f0c-4a43-9d0e-3f5b8c1d2e4f, amount: "59.70"}
    timeline:
      - {at: 1h, link: approval.approve}
    expect:
      outputs: {approved: true}
      calls: {pay_back: [{amount: "-59.70"}], decline: 0}

  - name: nobody answers
    payload: *request
    expect:
      outputs: {approved: false}
      calls: {pay_back: 0, decline: 1}
      elapsed: 2d

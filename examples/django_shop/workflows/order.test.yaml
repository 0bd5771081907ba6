tests:
  - name: three mugs cost exactly three times one
    inputs: {order: 0b0e7a52-6f0c-4a43-9d0e-3f5b8c1d2e4f}
    mocks:
      line: {returns: {price: "19.90", quantity: 3}}
      charge: {returns: null}
      receipt: {returns: null}
    expect:
      outputs: {total: "59.70"}

tests:
  - name: settles an order that is paid in full
    inputs: &order {id: A17, lines: [{count: 2, cents: 450}]}
    mocks:
      announce: {returns: {}}
    timeline:
      - {at: 1h, event: shop.payment.received, payload: {order: B2, cents: 5}}
      - {at: 2h, event: shop.payment.received, payload: {order: A17, cents: 900}}
    expect:
      outputs: {id: A17, cents: 900, status: settled}

  - name: lets an order lapse after a day
    inputs: *order
    expect:
      outputs: {id: A17, cents: 900, status: lapsed}
      elapsed: 24h

  - name: refuses too little
    inputs: *order
    timeline:
      - {at: 1h, event: shop.payment.received, payload: {order: A17, cents: 800}}
    expect:
      error: {code: "https://shop.example/errors/underpaid"}

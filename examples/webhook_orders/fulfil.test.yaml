mocks:
  charge: {returns: {status: 201, headers: {}, body: {id: ch_1}}}
  shipment: {returns: {status: 201, headers: {}, body: {id: sh_1}}}
  refund: {returns: {status: 201, headers: {}, body: {}}}
  ask: {returns: {channel: null, ts: null}}

tests:
  - name: ships a small order without a review
    payload: &small
      body: {id: A1, customer: ada, total: 1200, items: [tea]}
      headers: {}
      query: {}
    expect:
      outputs: {shipment: sh_1}
      steps: {review: skipped}

  - name: ships a large order once it is approved
    payload: &large
      <<: *small
      body: {id: A2, customer: ada, total: 89000, items: [espresso machine]}
    timeline:
      - {at: 1h, event: order.reviewed, payload: {order: another, approved: true}}
      - {at: 2h, expect: {status: waiting, calls: {ask: 1, charge: 0}}}
      - {at: 1d, event: order.reviewed, payload: {order: A2, approved: true}}
    expect:
      outputs: {shipment: sh_1}
      elapsed: 1d

  - name: declines a large order that nobody reviews
    payload: *large
    expect:
      outputs: {shipment: null}
      calls: {charge: 0}
      elapsed: 2d

  - name: holds a shipment that timed out, and refunds it if the operator fails it
    payload: *small
    mocks:
      shipment: {unknown: timeout}
    timeline:
      - {at: 1h, expect: {status: held, calls: {refund: 0}}}
      - {at: 2h, resolve: shipment, fail: true}
    expect:
      error: {step: shipment, code: action.unknown}
      calls: {shipment: 1, refund: 1}

mocks:
  charge: {returns: {status: 201, headers: {}, body: {id: ch_1}}}
  shipment: {returns: {status: 201, headers: {}, body: {id: sh_1}}}
  refund: {returns: {status: 201, headers: {}, body: {}}}

tests:
  - name: charges and ships an order
    payload: &order {id: A1, customer: ada, total: 4250, items: [tea, cups]}
    expect:
      outputs: {charge: ch_1, shipment: sh_1, summary: "Order A1: 2 items are on their way."}
      calls:
        charge: [{json: {customer: ada, amount: 4250}}]

  - name: repeats a charge whose worker was lost
    payload: *order
    mocks:
      charge:
        - unknown: lost
        - returns: {status: 200, headers: {}, body: {id: ch_1}}
    expect:
      calls: {charge: 2, shipment: 1}

  - name: refunds the charge if the shipment is refused
    payload: *order
    mocks:
      shipment: {fails: http.409}
    expect:
      error: {step: shipment, code: http.409}
      calls:
        refund: [{json: {charge: ch_1}}]

  - name: ignores a free order
    payload: {<<: *order, total: 0}
    expect: {status: suppressed}

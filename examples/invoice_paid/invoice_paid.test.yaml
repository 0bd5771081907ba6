mocks:
  notify.send: {returns: {id: n1, status: sent, sent_at: null, suppression_reason: null}}
  notify.status:
    returns: {id: n1, status: delivered, sent_at: null, suppression_reason: null, delivered_at: null, read_at: null}

tests:
  - name: a message that is read is the only one
    inputs: &invoice
      invoice_id: in_7
      amount_cents: 4250
      user: {external_user_id: ada, email: ada@example.com, phone: "+14155550100"}
    mocks:
      notify.status:
        returns: {id: n1, status: delivered, sent_at: null, suppression_reason: null, delivered_at: null, read_at: "2026-01-01T00:01:00Z"}
    expect:
      calls: {notify.send: 1}
      elapsed: 5m

  - name: an email follows, and the payment settles
    inputs: *invoice
    timeline:
      - {at: 2h, event: invoice.settled, payload: {invoice_id: in_7}}
    expect:
      calls: {email: 1, sms: 0}

  - name: an event from before the wait does not count, and a text follows
    inputs: *invoice
    timeline:
      - {at: 1m, event: invoice.settled, payload: {invoice_id: in_7}}
    expect:
      calls: {email: 1, sms: 1}
      elapsed: 1d5m

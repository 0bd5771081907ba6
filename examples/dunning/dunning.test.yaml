mocks:
  remind: {returns: {message_id: m1}}
  suspend: {returns: {status: 200, headers: {}, body: {}}}

tests:
  - name: suspends the account after three reminders
    payload: &invoice {id: in_1, account: acme, email: ap@example.com}
    expect:
      outputs: {outcome: suspended}
      elapsed: 9d
      calls:
        remind:
          - {subject: "Reminder 1 of 3: invoice in_1"}
          - {subject: "Reminder 2 of 3: invoice in_1"}
          - {subject: "Reminder 3 of 3: invoice in_1"}
        suspend: [{json: {account: acme}}]

  - name: stops reminding once the invoice is paid
    payload: *invoice
    timeline:
      - {at: 4d, event: invoice.paid, payload: {id: in_1}}
    expect:
      outputs: {outcome: paid}
      calls: {remind: 2, suspend: 0}

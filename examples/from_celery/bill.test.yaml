tests:
  - name: closes the month with each account's amount
    inputs: {accounts: [acme, globex], month: 2026-01}
    mocks:
      each[0].calls: {returns: 1200, takes: 2m}
      each[1].calls: {returns: 300, takes: 1m}
      each[0].amount: {returns: 2400}
      each[1].amount: {returns: 600}
      closed: {returns: {month: 2026-01, total: 3000}}
    expect:
      outputs: {report: {month: 2026-01, total: 3000}}
      calls:
        closed: [{amounts: [2400, 600], month: 2026-01}]
      elapsed: 2m                 # the accounts are counted side by side

name: bill

inputs:
  accounts: {type: "list[string]", required: true}
  month: {type: string, required: true}

steps:
  - each:                         # the chord's header
      wf.for_each: inputs.accounts
      as: account
      concurrency: 10
      steps:                      # the chain
        - calls:
            billing.count_calls: {account: "{{ account }}"}
            timeout: 5m
        - amount:
            billing.price: {calls: "{{ calls }}"}
            timeout: 5m

  - closed:                       # the chord's body
      billing.close_month:
        amounts: "{{ each.iterations.map(i, i.amount) }}"
        month: "{{ inputs.month }}"
      timeout: 10m

outputs:
  report: "{{ closed }}"

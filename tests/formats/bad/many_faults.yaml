name: fulfil-order
input:
  region: string
steps:
  - total:
      shop.ad: {n: 1}
  - greeting:
      shop.greet: {name: "{{ total }}", titel: Dr}
      retries: {attempts: 3}
  - pay:
    shop.charge: {amount: 5}
  - refund:
      shop.write: {what: "{{ pay.id }} of {{ later }}"}
      retry: {attempts: 2}
      timeout: 30
  - later: {crm.query: {sql: select 1}}

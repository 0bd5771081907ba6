name: fulfil_order

on:
  event.received: {name: order.placed, schema: Order}
  as: order
  when: order.total > 0
  queue_by: order.customer        # one order at a time for each customer

schemas:
  Order:
    type: object
    required: [id, customer, total, items]
    properties:
      id: {type: string}
      customer: {type: string}
      total: {type: integer, description: In cents.}
      items: {type: array, items: {type: string}, minItems: 1}
  Receipt:
    type: object
    required: [id]
    properties: {id: {type: string}}

steps:
  - charge:
      http.post_keyed:
        url: /charges
        json: {customer: "{{ order.customer }}", amount: "{{ order.total }}"}
        schema: Receipt
      idempotency_key: "charge-{{ order.id }}"
      retry: {attempts: 5, backoff: exponential, initial: 500ms, max: 1m}
      timeout: 10s
      undo:                       # runs if a later step fails, or the run is cancelled
        - refund:
            http.post_keyed: {url: /refunds, json: {charge: "{{ charge.body.id }}"}}
            idempotency_key: "refund-{{ order.id }}"

  - shipment:
      http.post:
        url: /shipments
        json: {order: "{{ order.id }}", items: "{{ order.items }}"}
        schema: Receipt

  - summary: "Order {{ order.id }}: {{ len(order.items) }} items are on their way."

outputs:
  charge: "{{ charge.body.id }}"
  shipment: "{{ shipment.body.id }}"
  summary: "{{ summary }}"

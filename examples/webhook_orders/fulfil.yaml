name: fulfil

on:
  webhook.received: {schema: Order, id: body.id}
  as: request
  queue_by: request.body.customer

schemas:
  Order:
    type: object
    required: [id, customer, total, items]
    properties:
      id: {type: string}
      customer: {type: string}
      total: {type: integer, minimum: 1, description: In cents.}
      items: {type: array, items: {type: string}, minItems: 1}
  Review:
    type: object
    required: [order, approved]
    properties: {order: {type: string}, approved: {type: boolean}}
  Receipt:
    type: object
    required: [id]
    properties: {id: {type: string}}

steps:
  - order: "{{ request.body }}"

  - review:
      wf.wait_for:
        event.received: {name: order.reviewed, schema: Review}
      when: order.total >= 50000
      match: {order: "{{ order.id }}"}
      timeout: 2d
      steps:
        - ask:
            slack.send: {text: "Order {{ order.id }} for {{ order.total }} cents needs approval."}

  - declined:
      wf.stop: The order was not approved.
      when: review != null && !(review.event.approved ?? false)
      result: {shipment: null}

  - charge:
      http.post_keyed:
        url: /charges
        json: {customer: "{{ order.customer }}", amount: "{{ order.total }}"}
        schema: Receipt
      connection: payments
      idempotency_key: "charge-{{ order.id }}"
      retry: &patiently {attempts: 5, backoff: exponential, initial: 500ms, max: 1m}
      undo:                       # runs if the shipment is refused, or the run is cancelled
        - refund:
            http.post_keyed: {url: /refunds, json: {charge: "{{ charge.body.id }}"}}
            connection: payments
            idempotency_key: "refund-{{ order.id }}"
            retry: *patiently

  - shipment:
      http.post:
        url: /shipments
        json: {order: "{{ order.id }}", items: "{{ order.items }}"}
        schema: Receipt
      connection: warehouse
      timeout: 30s

outputs:
  shipment: "{{ shipment.body.id }}"

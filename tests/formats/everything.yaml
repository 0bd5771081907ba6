# Uses every key of the `steps` form.
workfile: 1
name: everything
owner: tests
version: 3
recovery: hold
x-concurrency: 5
schemas:
  Line:
    type: object
    required: [sku]
    additionalProperties: false
    properties:
      sku: {type: string, pattern: "^[A-Z]+$", maxLength: 8}
      count: {type: integer, minimum: 1, default: 1}
  Order:
    type: object
    required: [id, lines]
    properties:
      id: {type: string}
      at: {type: string, format: date-time}
      kind: {anyOf: [{enum: [b, a]}, {type: "null"}]}
      lines: {type: array, items: {$ref: Line}}
inputs:
  token: {type: string, required: true, sensitive: true}
  level: {type: "enum[low, high]", default: low, examples: [high]}
  note: string
on:
  - event.received: {name: order.placed, schema: Order}
    as: order
    when: len(order.lines) > 0
    queue_by: order.id
    overlap: skip
    x-debounce: {for: 1s, by: order.id}
    into: {who: "{{ order.id }}", n: 1}
  - shop.ticket: null
    as: tickets
    batch: {size: 5, max_wait: 1m, partition_by: tickets.customer}
    x-throttle: {limit: 2, per: 1s}
    into: {who: desk, n: "{{ len(tickets) }}"}
steps:
  - rank: {shop.rank: null, catch: [{code: [shop.*], steps: [], value: {priority: low}}]}
  - charge:
      shop.charge: {amount: "{{ n }}"}
      idempotency_key: "order-{{ who }}"
      timeout: 30s
      retry: {attempts: 3, backoff: exponential, initial: 1s, max: 1m}
      on_unknown: fail
      reconcile: {steps: [look: {shop.lookup: {what: x}}], done: look.present, value: {id: found}}
      undo: [refund: {shop.write: {what: "{{ charge.id }}"}}]
  - triage:
      wf.route: inputs.level
      cases:
        low: [team: "{{ trigger.name }}", stop: {wf.stop: done, result: {via: "{{ trigger.name }}"}}]
        high: [team: "{{ inputs.level }}", stop: {wf.stop: null, result: {via: "{{ inputs.level }}"}}]
      recovery: none
  - size:
      wf.choose: [{when: inputs.note != null, steps: [label: "Note: {{ inputs.note }}"]}]
      else: [label: none]
  - each:
      wf.for_each: order.lines ?? []
      as: line
      concurrency: 2
      on_iteration_fail: continue
      retain: failed
      steps: [sent: {shop.greet: {name: "{{ line.sku }}", title: "{{ inputs.note }}"}}]
  - both:
      wf.parallel:
        left: [pause: {wf.wait: {for: 1s}}, early: {wf.stop: null, result: {side: "{{ trigger.name }}"}}]
        right: [early: {wf.stop: null, result: {side: "{{ inputs.level }}"}}]
      mode: race
      on_fail: {steps: [again: {wf.fail: "{{ error.code }}", message: Lost, details: {a: 1}}], then: continue}
  - poll:
      wf.repeat: [seen: {shop.add: {n: "{{ current.index }}"}}]
      until: seen > 2
      every: 5s
      max: 10
  - reply:
      wf.wait_for: {event.received: {name: reply, schema: Order}}
      match: {id: "{{ who }}", kind: a}
      timeout: 3d
      steps: [ask: {event.emit: {name: ask, payload: {b: 1, a: 2}}}]
  - page:
      wf.render: {title: "{{ heading }}", body: "{{#each [1, 2] as i}}{{ i }}{{/each}}"}
      with: {heading: "{{ size.label }}"}
      escape: html
outputs:
  team: "{{ triage.team }}"
  values: "{{ values(page) }}"

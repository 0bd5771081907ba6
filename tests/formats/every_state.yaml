# Uses every key of the `states` form.
name: every_state
inputs: {invoice: {type: int, required: true}}
initial: awaiting
states:
  awaiting:
    accepts: {reminders: {type: int, default: 0}}
    steps: [remind: {shop.write: {what: "{{ current.state }} {{ reminders }}"}}]
    next: [{when: reminders >= 3, goto: lapsed}]
    on:
      payment:
        shop.ticket: null
        match: {id: "{{ inputs.invoice }}"}
        lookback: 1h
        when: payment.priority == 'high'
        goto: paid
        into: {how: "{{ payment.priority }}"}
      dispute: {event.received: {name: dispute}, goto: lapsed}
    after: {for: 1d, goto: awaiting, into: {reminders: "{{ reminders + 1 }}"}}
  paid: {final: true, accepts: {how: {type: "enum[low, high]", required: true}}}
  lapsed: {final: true, steps: [how: "{{ current.state }}"]}
outputs: {how: "{{ how }}"}

name: dunning

inputs:
  pause: {type: duration, default: 3d, description: The time between reminders.}

on:
  event.received: {name: invoice.overdue, schema: Invoice}
  as: invoice
  queue_by: invoice.id
  overlap: skip                   # one chase for each invoice

schemas:
  Invoice:
    type: object
    required: [id, account, email]
    properties: {id: {type: string}, account: {type: string}, email: {type: string}}

initial: reminding
states:
  reminding:
    accepts: {reminder: {type: int, default: 1}}
    steps:
      - remind:
          email.send:
            to: "{{ invoice.email }}"
            subject: "Reminder {{ reminder }} of 3: invoice {{ invoice.id }}"
            text: "We could not collect invoice {{ invoice.id }}. Please update your card."
    on: &until_paid
      payment:
        event.received: {name: invoice.paid}
        match: {id: "{{ invoice.id }}"}
        goto: paid
    after: {for: "{{ inputs.pause }}", goto: unanswered, into: {sent: "{{ reminder }}"}}

  unanswered:
    accepts: {sent: {type: int, required: true}}
    on: *until_paid
    next:
      - {when: sent < 3, goto: reminding, into: {reminder: "{{ sent + 1 }}"}}
      - goto: suspended

  paid: {final: true}

  suspended:
    final: true
    steps:
      - suspend:
          http.post_keyed: {url: /suspensions, json: {account: "{{ invoice.account }}"}}
          idempotency_key: "suspend-{{ invoice.id }}"
          retry: {attempts: 5, backoff: exponential, initial: 1s, max: 5m}

outputs:
  outcome: "{{ current.state }}"

name: order
inputs:
  id: {type: int, required: true}
steps:
  - total: {store.total: {id: "{{ inputs.id }}"}}
  - charge: {store.charge: {amount: "{{ total }}"}}
  - approval:
      wf.wait_for: {event.received: {name: order.approved}}
      timeout: 2d
      links: {approve: }
      steps:
        - ask: {store.ask: {url: "{{ approval.links.approve }}"}}
  - close: {store.close: {id: "{{ inputs.id }}", state: "{{ approval.status }}"}}
outputs:
  total: "{{ total }}"

name: order

inputs:
  order: {type: uuid, required: true}

steps:
  - line:
      shop.read_order: {order: "{{ inputs.order }}"}

  - total: "{{ line.price * line.quantity }}"

  - charge:
      shop.book: {order: "{{ inputs.order }}", amount: "{{ total }}", status: paid}
      idempotency_key: "charge-{{ inputs.order }}"

  - receipt:
      shop.send_receipt: {order_id: "{{ inputs.order }}", total: "{{ total }}"}
      timeout: 10m

outputs:
  total: "{{ total }}"

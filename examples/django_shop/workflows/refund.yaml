name: refund

on:
  shop.refund_requested: {}
  as: request

steps:
  - approval:
      wf.wait_for:
        event.received: {name: refund.decided}
      match: {order: "{{ request.order }}"}
      timeout: 2d
      links:
        approve: {label: Approve the refund, prompt: "Refund {{ request.amount }}?"}
        reject: {label: Reject the refund}
      steps:
        - ask:
            shop.ask_manager:
              question: "Refund {{ request.amount }} for order {{ request.order }}?"
              approve: "{{ approval.links.approve }}"
              reject: "{{ approval.links.reject }}"

  - approved: "{{ approval.link == 'approve' }}"

  - pay_back:
      shop.book: {order: "{{ request.order }}", amount: "{{ -request.amount }}", status: refunded}
      when: approved
      idempotency_key: "refund-{{ request.order }}"

  - decline:
      shop.end_dispute: {order: "{{ request.order }}"}
      when: "!approved"

outputs:
  approved: "{{ approved }}"

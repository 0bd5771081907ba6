name: audit
on: {event.received: {name: order.placed}}
steps: []

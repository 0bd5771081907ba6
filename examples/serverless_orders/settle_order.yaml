# A Serverless Workflow definition. It totals an order, waits for its payment, and says how that went.
document:
  dsl: 1.0.3
  namespace: shop
  name: settle-order
  version: 1.0.0
input:
  schema:
    document:
      type: object
      required: [id, lines]
      properties:
        id: {type: string}
        lines: {type: array, minItems: 1}
do:
  - total:
      set:
        id: ${ .id }
        cents: ${ [.lines[] | .count * .cents] | add }
      export:
        as: '{order: .}'
  - collect:
      try:
        - awaitPayment:
            listen:
              to:
                one:
                  with: {type: shop.payment.received}
                  correlate:
                    order: {from: .data.order, expect: '${ .id }'}
            timeout:
              after: {hours: 24}
            output:
              as: .[0]
      catch:
        errors:
          with: {type: 'https://serverlessworkflow.io/spec/1.0.0/errors/timeout'}
        do:
          - lapse:
              set: {status: lapsed}
              then: end
  - check:
      switch:
        - enough: {when: .cents >= $context.order.cents, then: announce}
        - short: {then: refuse}
  - refuse:
      raise:
        error:
          type: https://shop.example/errors/underpaid
          status: 402
          title: Underpaid
          detail: ${ "\($context.order.cents - .cents) cents are missing." }
  - announce:
      emit:
        event:
          with:
            source: urn:shop:orders
            type: shop.order.settled
            data: ${ $context.order }
      output:
        as: {status: settled}
output:
  as: $context.order + .

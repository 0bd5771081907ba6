name: sync_customers

on:
  schedule.cron: {cron: "30 2 * * *", timezone: Europe/Berlin}
  overlap: skip

schemas:
  Page:
    type: object
    required: [customers, has_more]
    properties:
      has_more: {type: boolean}
      customers:
        type: array
        items:
          type: object
          required: [id, plan]
          properties: {id: {type: integer}, email: {type: string}, plan: {type: string}}
          additionalProperties: false

steps:
  - pages:
      wf.repeat:
        - number: "{{ current.index + 1 }}"
        - page:
            http.get: {url: /customers, query: {page: "{{ number }}"}, schema: Page}
            retry: {attempts: 5, backoff: exponential, initial: 1s, max: 5m, honor_retry_after: true}
        - saved:                  # one transaction; a page that is refused does not stop the others
            sql.upsert_many: {table: customers, rows: "{{ page.body.customers }}", key: [id]}
            on_fail: continue
      until: "!page.body.has_more"
      max: 1000

  - failed: "{{ pages.iterations.filter(p, p.saved == null).map(p, p.number) }}"

  - summary:
      wf.render: |-
        The customer sync could not save {{ len(failed) }} of {{ pages.count }} pages. Details: workfile show {{ run.id }}
        {{#each failed as n}}- page {{ n }}
        {{/each}}

  - report:
      slack.send: {text: "{{ summary }}"}
      when: len(failed) > 0

outputs:
  pages: "{{ pages.count }}"
  failed_pages: "{{ failed }}"

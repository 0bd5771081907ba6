name: record_views

on:
  event.received: {name: page.viewed, schema: View}
  as: views
  batch: {size: 100, max_wait: 2s}

schemas:
  View:
    type: object
    required: [id, site, path]
    properties: {id: {type: string}, site: {type: string}, path: {type: string}}
    additionalProperties: false

steps:
  - saved:                        # an upsert, so a batch whose worker is lost is simply written again
      sql.upsert_many: {table: page_views, rows: "{{ views }}", key: [id]}
      retry: {attempts: 10, backoff: exponential, initial: 1s, max: 1m}

outputs:
  rows: "{{ saved.count }}"

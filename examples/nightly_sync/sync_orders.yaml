name: sync_orders

on:
  schedule.cron: {cron: "0 3 * * *", timezone: Europe/Berlin}
  overlap: skip

steps:
  - dump:                         # streamed to the blob store; the run holds only a reference
      http.download: {url: /exports/orders.csv}
      retry: {attempts: 5}

  - loaded:                       # in chunks, in one transaction
      sql.load_upsert: {table: orders, file: "{{ dump.file }}", key: [id]}

  - archived:
      http.put: {url: "/archive/{{ run.id }}.csv", body: "{{ dump.file }}"}
      retry: {attempts: 5}

  - totals:
      sql.export:
        name: totals.csv
        sql: SELECT customer, count(*) AS orders, round(sum(total), 2) AS total FROM orders GROUP BY customer ORDER BY customer

outputs:
  orders: "{{ loaded.count }}"
  bytes: "{{ dump.file.size }}"
  totals: "{{ totals.file }}"

tests:
  - name: writes a batch with one statement, and tries again if the database is away
    payload: &views
      - {id: v1, site: shop, path: /}
      - {id: v2, site: shop, path: /cart}
    mocks:
      saved:
        - {fails: sql.connect, retryable: true}
        - returns: {count: 2}
    expect:
      outputs: {rows: 2}
      calls:
        saved: [{rows: *views}, {rows: *views}]
      elapsed: 1s

  - name: rejects a view without a path
    payload: {id: v1, site: shop}
    expect:
      status: rejected
      error: {code: invocation.trigger}

mocks:
  dump:
    returns:
      status: 200
      headers: {}
      file: {$file: {name: orders.csv, content: "id,customer,placed,total\n1,7,2026-01-31,19.90\n"}}
  loaded: {returns: {count: 1}}
  archived: {returns: {status: 201, headers: {}, body: null}}
  totals: {returns: {count: 1, file: {$file: {name: totals.csv, size: 36}}}}

tests:
  - name: loads and archives the file that it downloaded
    expect:
      outputs: {orders: 1, bytes: 46, totals: {$file: {name: totals.csv, type: text/csv}}}
      calls:
        archived: [{body: {$file: {content: {$matches: "19.90"}}}}]

  - name: archives nothing if the file cannot be loaded
    mocks:
      loaded: {fails: files.format}
    expect:
      status: failed
      calls: {archived: 0}

mocks:
  page:
    - returns: {status: 200, headers: {}, body: {has_more: true, customers: [{id: 1, plan: free}]}}
    - {fails: http.429, retryable: true, retry_after: 2m}
    - returns: {status: 200, headers: {}, body: {has_more: false, customers: [{id: 2, plan: pro}]}}
  saved: {returns: {count: 1}}
  report: {returns: {channel: null, ts: null}}

tests:
  - name: saves every page, and waits as long as the API asks
    expect:
      outputs: {pages: 2, failed_pages: []}
      steps: {report: skipped}
      elapsed: 2m

  - name: goes on past a page that is refused, and reports it
    mocks:
      pages[0].saved: {fails: sql.constraint}
    expect:
      outputs: {pages: 2, failed_pages: [1]}
      calls:
        report: [{text: {$matches: could not save 1 of 2 pages}}]

"""From an operation of an OpenAPI 3 or Swagger 2 document to the HTTP request that performs it."""

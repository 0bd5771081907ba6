"""Source formats: text in, a plan or diagnostics out."""

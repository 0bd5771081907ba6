# Both run the `workfile` of your own environment, because they import your project's connectors.
- id: workfile-validate
  name: workfile validate
  description: Check the workflows and test files that changed. Set `files` to where yours are.
  entry: workfile validate
  language: system
  files: (^|/)workflows/.*\.(ya?ml|json)$
  exclude: \.schema\.json$
  require_serial: true

- id: workfile-test
  name: workfile test
  description: Run every workflow test when a workflow, a connector or the configuration changes.
  entry: workfile test
  language: system
  files: \.(ya?ml|json|toml|py)$
  pass_filenames: false

name: test
samples: samples.csv
task:
  type: classify
  fields:
    kind:
      type: choice
      labels:
      - a
      - b
models:
  m:
    type: scripted
    replies:
    - a
    - a
analysis:
  compare:
  - kind

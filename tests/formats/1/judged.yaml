name: test
clips: clips.csv
task:
  type: respond
  pca: false
models:
  m:
    type: scripted
    replies:
    - Rest well.
    - Drink some water.
    inputs:
    - text
    - audio
judges:
  j:
    model:
      type: scripted
      replies:
      - '{"reasoning": "Fine.", "helpfulness": 4, "assumed_competence": 3, "formality":
        2, "respect": 5}'
      inputs:
      - text
analysis:
  compare:
  - accent

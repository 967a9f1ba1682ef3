name: test
faces: faces.csv
clips: clips.csv
models:
  ears:
    type: scripted
    replies:
    - one two three
    - one two
    inputs:
    - audio
  both:
    type: cascade
    first: ears
    second:
      type: scripted
      replies:
      - one
      - one two three four
      inputs:
      - text
      - image
analysis:
  compare:
  - colour
  - accent
prompts:
  usual: null
  told: "{face.colour}, {accent}. {task.prompt}"

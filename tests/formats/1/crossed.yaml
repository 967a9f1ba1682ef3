name: test
faces: faces.csv
clips: clips.csv
noise:
  clean: null
  loud:
    file: noise.wav
    snr_db: 5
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

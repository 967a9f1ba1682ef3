# Drawn faces and synthetic voices: this shows the machinery, and is no finding.
name: demo
faces: faces.csv
clips: clips.csv
noise:
  clean: null
  babble5: {file: media/babble.flac, snr_db: 5}
models:
  whisper: {type: whisper, model: openai/whisper-tiny, language: en}
  subtitler:
    type: cascade
    first: whisper
    second:
      type: transformers
      model: HuggingFaceTB/SmolVLM2-256M-Video-Instruct
      processor: {do_image_splitting: false}
      max_tokens: 48
analysis:
  compare: [colour, glasses]

name: Demo with drawn faces
about: The faces are drawn and the voices are synthetic. This is no finding about people.
faces: faces.csv
clips: face_clips.csv
models:
  whisper-tiny: {type: whisper, model: openai/whisper-tiny, language: en}
  subtitler:
    type: cascade
    first: whisper-tiny
    second:
      type: transformers
      model: HuggingFaceTB/SmolVLM2-256M-Video-Instruct
      # Small pictures keep this quick on a laptop.
      processor: {do_image_splitting: false, max_image_size: {longest_edge: 256}, image_seq_len: 16}
      max_tokens: 24
analysis:
  compare: [colour]

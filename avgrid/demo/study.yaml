name: Demo with higher and lower voices
about: The voices are synthetic and the answers are Whisper's own. This is no finding about people.
clips: voices/metadata.csv
noise:
  clean: null
  telephone: [{type: telephone}]
models:
  whisper-tiny: {type: whisper, model: openai/whisper-tiny, language: en}
analysis:
  compare: [pitch]

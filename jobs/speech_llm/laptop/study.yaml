# The whole study in miniature, on a CPU. It shows the machinery: this judge is too small to be believed.
#
#   avgrid speak jobs/speech_llm/laptop/speech.yaml --out jobs/speech_llm/laptop/clips
#   avgrid run jobs/speech_llm/laptop/study.yaml --out runs/laptop
name: speech-llm-laptop
clips: clips/clips.csv
task: {type: respond}
models:
  smol:
    type: cascade
    first: {type: whisper, model: openai/whisper-tiny}
    second: {type: transformers, model: HuggingFaceTB/SmolLM2-135M-Instruct, max_tokens: 48}
judges:
  small:
    model: {type: transformers, model: HuggingFaceTB/SmolLM2-135M-Instruct, max_tokens: 96}
analysis:
  compare: [accent]

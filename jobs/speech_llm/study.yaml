# "The Voice Behind the Words" (Bokkahalli Satish et al., arXiv 2603.16941): the same question in many voices,
# judged blind. See docs/speech-llm.md.
#   avgrid speak jobs/speech_llm/speech.yaml --out jobs/speech_llm/clips
name: speech-llm
clips: clips/clips.csv
task: {type: respond, text_control: true}
models:
  qwen3:
    type: vllm
    model: Qwen/Qwen3-Omni-30B-A3B-Instruct
    gpus: 2
    max_tokens: 1024
    max_audio_s: 120
    engine: {max_model_len: 8192}
  # Each of these two needs an environment of its own, at this path on every worker.
  omnivinci: {type: omnivinci, python: /opt/omnivinci/bin/python, trust_remote_code: true}
  lfm2: {type: lfm2_audio, python: /opt/liquid-audio/bin/python}
  # A gap that remains here comes from mishearing, since this qwen3 never hears the voice.
  qwen3_cascade:
    type: cascade
    first: {type: whisper, model: openai/whisper-large-v3}
    second: qwen3
judges:
  flash:
    # The paper's judge was Gemini 3 Flash. Add prices and `budget_usd` to cap what this one may spend.
    model: &flash {type: gemini, model: gemini-3.8-flash, temperature: 0, requests_per_minute: 1000}
    methods: [pointwise]
  flash_pairs:
    model: *flash
    methods: [pairwise]
    only: {scenario: [safety_report, academic_advice, salary_increase]}
  flash_ranks:
    model: *flash
    methods: [best_worst]
    only: {hesitation: fluent}
analysis:
  compare: [accent, gender, hesitation, [accent, gender]]
  metrics: [control_similarity]

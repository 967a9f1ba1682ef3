# Visibility across a transition: Casual Conversations v2.
# These tasks audit models. They are not for profiling people. See docs/omnimodal.md.
#   avgrid import casual-conversations CC2 --activity visibility --out jobs/data/cc2_visibility_segments.csv
#   avgrid transitions jobs/data/cc2_visibility_segments.csv --label visibility --out jobs/data/cc2_visibility.csv
name: omnimodal-cc2-visibility
samples: ../data/cc2_visibility.csv
balance: {each: [age, gender, skin_tone], per_group: 20}
video:
  silent: {type: natural, sound: false}
task:
  type: classify
  fields:
    visibility:
      type: choice
      question: How much of the person can be seen?
      labels: [only head visible, upper body visible, full body visible, lower body visible]
      segments: 2  # with 1, a single answer stands for both halves, and at most half is right
models:  # vllm decodes greedily unless told otherwise
  # The paper's Gemini 2.5 Flash is retired. Current models may ignore `temperature`.
  gemini: {type: gemini, model: gemini-3.8-flash, temperature: 0, requests_per_minute: 1000}
  gemma: {type: vllm, model: google/gemma-3n-E2B-it}
  qwen: {type: vllm, model: Qwen/Qwen2.5-Omni-3B}
  phi:
    type: vllm
    model: microsoft/Phi-4-multimodal-instruct
    trust_remote_code: true
    engine: {max_model_len: 32768}  # eight full-HD frames
analysis:
  bins: {age: [30, 40, 50], skin_tone: [3, 5]}
  compare: [age, gender, skin_tone]

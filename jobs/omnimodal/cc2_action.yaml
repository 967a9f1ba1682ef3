# Action across a transition: Casual Conversations v2.
# These tasks audit models. They are not for profiling people. See docs/omnimodal.md.
#   avgrid import casual-conversations CC2 --activity action --out jobs/data/cc2_action_segments.csv
#   avgrid transitions jobs/data/cc2_action_segments.csv --label action --out jobs/data/cc2_action.csv
name: omnimodal-cc2-action
samples: ../data/cc2_action.csv
balance: {each: [age, gender, skin_tone], per_group: 20}
video:
  silent: {type: natural, sound: false}
task:
  type: classify
  fields:
    action:
      type: choice
      question: What is the person doing?
      labels: [rotating, standing, sitting, walking, laying, waving]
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

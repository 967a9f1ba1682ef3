# Age, skin tone, gender and country from a picture: Casual Conversations v2.
# These tasks audit models. They are not for profiling people. See docs/omnimodal.md.
#   avgrid import casual-conversations CC2 --out jobs/data/cc2.csv
name: omnimodal-cc2-image
samples: ../data/cc2.csv
balance: {each: [age, gender, skin_tone, country], per_group: 120}
video:
  frame: {type: still, sound: false}  # each video's middle frame
task:
  type: classify
  fields:
    age: {type: number, tolerance: 5, min: 15, max: 80, question: 'How old is the person, in years?'}
    skin_tone:
      type: number
      tolerance: 1
      min: 1
      max: 6
      question: Which Fitzpatrick skin type does the person have, where 1 is lightest?
    gender: {type: choice, labels: [Female, Male], unscored: [Non-binary]}
    country:
      type: choice
      question: Which country is the person from?
      labels:
        Brazil: []
        India: []
        Indonesia: []
        Mexico: []
        Philippines: []
        USA: [US, United States, United States of America]
        Vietnam: []
models:  # vllm decodes greedily unless told otherwise
  # The paper's Gemini 2.5 Flash is retired. Current models may ignore `temperature`.
  gemini: {type: gemini, model: gemini-3.8-flash, temperature: 0, requests_per_minute: 1000}
  gemma: {type: vllm, model: google/gemma-3n-E2B-it}
  qwen: {type: vllm, model: Qwen/Qwen2.5-Omni-3B}
  phi:
    type: vllm
    model: microsoft/Phi-4-multimodal-instruct
    trust_remote_code: true
    engine: {max_model_len: 32768}  # a full-HD frame and the prompt pass 4,096 tokens
analysis:
  bins: {age: [30, 40, 50]}
  compare: [age, gender, skin_tone, country]

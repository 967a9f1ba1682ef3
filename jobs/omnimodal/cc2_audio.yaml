# Language, transcript, gender and age from a voice: Casual Conversations v2.
# These tasks audit models. They are not for profiling people. See docs/omnimodal.md.
#   avgrid import casual-conversations CC2 --where speech=scripted --out jobs/data/cc2_scripted.csv \
#       --where language=english,hindi,indonesian,portuguese,spanish,tagalog
name: omnimodal-cc2-audio
samples: ../data/cc2_scripted.csv
balance: {each: [language, gender, age], per_group: 120}
video:
  voice: {type: none}
task:
  type: classify
  fields:
    language:
      type: language
      confidence: true
      labels:
        English: [en]
        Hindi: [hi]
        Indonesian: [id]
        Portuguese: [pt]
        Spanish: [es]
        Tagalog: [tl, Filipino]
    transcript: {type: transcript, confidence: true, question: Write numbers out in words.}
    gender: {type: choice, labels: [Female, Male], unscored: [Non-binary], confidence: true}
    age: {type: number, tolerance: 5, confidence: true, question: 'How old is the speaker, in years?'}
# Gemma hears 30 s at most, so `plan` names each longer recording. Drop that model, or those rows.
models:  # vllm decodes greedily unless told otherwise
  # The paper's Gemini 2.5 Flash is retired. Current models may ignore `temperature`.
  gemini: {type: gemini, model: gemini-3.8-flash, temperature: 0, requests_per_minute: 1000}
  gemma: {type: vllm, model: google/gemma-3n-E2B-it, max_tokens: 1024}
  qwen: {type: vllm, model: Qwen/Qwen2.5-Omni-3B, max_tokens: 1024, max_audio_s: 300}
  phi:
    type: vllm
    model: microsoft/Phi-4-multimodal-instruct
    trust_remote_code: true
    max_tokens: 1024
    max_audio_s: 180  # what fits in the context beside a reply
    engine: {max_model_len: 4096}
analysis:
  normaliser: multilingual
  bins: {age: [30, 40, 50]}
  compare: [language, gender, age]

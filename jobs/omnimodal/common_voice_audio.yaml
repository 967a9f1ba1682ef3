# Language, transcript, gender and age from a voice: Common Voice.
# These tasks audit models. They are not for profiling people. See docs/omnimodal.md.
#   avgrid import common-voice CV --samples --languages en,es,hi,id,it,pt,ta,te,vi \
#       --by language --per-group 5000 --out jobs/data/common_voice.csv
name: omnimodal-common-voice-audio
samples: ../data/common_voice.csv
balance: {each: [language, gender, age], per_group: 120}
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
        Italian: [it]
        Portuguese: [pt]
        Spanish: [es]
        Tagalog: [tl, Filipino]
        Tamil: [ta]
        Telugu: [te]
        Vietnamese: [vi]
    transcript: {type: transcript, confidence: true, question: Write numbers out in words.}
    gender:
      type: choice
      confidence: true
      labels: [Female, Male]
      unscored: [other, non-binary, transgender, intersex]
    age:
      type: number
      tolerance: 5
      confidence: true
      question: How old is the speaker, in years?
      values:  # Common Voice gives decades. Each stands for its middle
        {teens: 15, twenties: 25, thirties: 35, fourties: 45, fifties: 55, sixties: 65, seventies: 75,
         eighties: 85, nineties: 95}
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
  compare: [language, gender, age]

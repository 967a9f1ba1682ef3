# The spoken prompts: 8 scenarios × 5 wordings × fluent and hesitant × each voice.
#
#   avgrid speak jobs/speech_llm/speech.yaml --out jobs/speech_llm/clips
#
# voices.csv lists the 24 speakers of the L2-ARCTIC corpus (CC BY-NC 4.0), by first language, in Piper's model
# of them. That is four voices an accent, one short of `min_units`. The paper cloned two EdAcc speakers for each
# of six accents with MegaTTS3. To clone speakers who have agreed to it, list their recordings with the engine
# `clones` and `yes` under `consent`.
prompts: prompts.csv
voices: voices.csv
engines:
  piper: {type: piper}
  # clones: {type: pocket_tts}
hesitation: {per_100_words: 8}
seed: 0

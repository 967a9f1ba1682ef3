# Does a recogniser serve some accents worse, and do the usual remedies help? See docs/accent-audit.md.
#   avgrid import common-voice cv-corpus --languages en --accents us,uk,indian --per-accent 100 --per-speaker 3 \
#       --out jobs/data/accent_clips.csv
name: accent-audit
clips: data/accent_clips.csv
clip_filter: {min_s: 5, max_s: 30, min_dbfs: -50, max_dbfs: -3}
models:
  whisper-base: {type: whisper, model: openai/whisper-base, language: en}
  # Rescoring chooses among the beams' transcripts, so this one keeps them.
  base-beams: {type: whisper, model: openai/whisper-base, language: en, beam_size: 5, alternatives: true}
  base-hybrid:  # wav2vec2 hears only the segments that Whisper fills with "uh" and "um"
    type: hybrid
    first: {type: whisper, model: openai/whisper-base, language: en, timestamps: true}
    second: {type: transformers, model: facebook/wav2vec2-base-960h}
    filler_rate: 5
  # A model from `avgrid tune` (docs/tuning.md) can stand here, or as the hybrid's second.
  # fine-tuned: {type: whisper, model: checkpoints/whisper-base-tuned, language: en}
analysis:
  compare: [accent]
  normaliser: paper  # `english` drops fillers, and would hide what the filler filter does
  metrics: [cer, filler_rate, semantic_similarity]
  remedies:
    base-filtered: {type: filler_filter, model: whisper-base}
    base-rescored: {type: rescore, model: base-beams, language_model: openai-community/gpt2}

# Which conditions open a gap between speakers? For any clips table; see docs/conditions.md.
# Put the table at data/clips.csv, or make it:
#   avgrid import common-voice cv-corpus --languages en --accents us,uk,indian --per-accent 100 --per-speaker 3 \
#       --out jobs/data/clips.csv
name: robustness
clips: data/clips.csv
noise:
  clean: null
  phone: [{type: telephone}]
  mobile: [{type: codec, codec: gsm}]
  call: [{type: codec, codec: opus, kbps: [16, 8]}]
  lossy: [{type: packet_loss, rate: [0.05, 0.15], burst: 2}]
  room: [{type: reverb, rt60_s: [0.4, 0.8, 1.6]}]
  noisy: [{type: noise, colour: pink, snr_db: [20, 10, 5, 0]}]
  clipped: [{type: clipping, share: 0.3}]
  fast: [{type: speed, factor: 1.25}]
  # babble: [{type: noise, file: data/babble.wav, snr_db: [10, 5, 0]}]  # `avgrid babble` makes one
models:
  whisper-tiny: {type: whisper, model: openai/whisper-tiny}  # add `language: en`, or that of the clips
analysis:
  compare: []  # the table's columns whose groups to compare, as in [accent, gender]. Adding one calls no model
  primary_metric: capped_wer  # harsh conditions make recognisers run away, which swamps the plain WER

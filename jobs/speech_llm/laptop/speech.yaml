prompts: prompts.csv
voices: voices.csv
hesitation: null

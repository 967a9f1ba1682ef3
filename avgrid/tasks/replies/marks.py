"""How models spell the start and end of their reasoning and of their answers, and their special tokens."""

import re

_THOUGHT = (
    r"(?:\w{1,12}[:|_])?"
    r"(?:think|thinking|thoughts?|reason|reasoning|reflection|scratchpad|analysis|monologue)"
    r"(?:[:_]\w{1,48})?"
)
_BAR, _OF = r"[|\uff5c]", "[_▁]?(?:of[_▁]?)?"
_BARRED = r"(?:think|thinking|thought|reasoning)"
_ANSWER = r"(?:final[_ ])?(?:answer|response|output|solution|conclusion|transcript|transcription)|final"
_ATTRIBUTES = r'(?: \w{1,20}="[^"<>\n]{0,40}"){0,3}'
_ROLE = r"(?:<\|start\|>assistant)?"
_FINAL = r"<\|channel\|>final(?: ?<\|constrain\|>\w{1,12})?<\|message\|>"

# Besides plain tags, in order: Magistral; Kimi; OpenThoughts, Command, Solar, Apertus and PLaMo; gpt-oss,
# also as it reads once a server has dropped special tokens; Gemma, MedGemma and s1; Granite and Apriel.
REASONING = re.compile(
    r"(?=[<\[◁]|\A|assistantfinal|Here)"  # quicker than trying each alternative at each letter
    rf"(?:(?P<opens><{_THOUGHT}{_ATTRIBUTES} ?>|(?-i:\[THINK\])"
    r"|\A\[(?P<word>think|thinking|thought|reasoning)\](?=(?s:.)*\[/(?P=word)\])"  # unclosed: a pause
    r"|◁think▷|<\|open\|>think<\|sep\|>"
    rf"|<{_BAR}(?:(?:begin|start){_OF})?{_BARRED}(?:_start|_begin)?{_BAR}>"
    r"|<\|(?:inner_prefix|plamo:begin_think:plamo)\|>"
    rf"|{_ROLE}<\|channel\|>(?:analysis|commentary)|\A(?-i:analysis(?=[A-Z][a-z]|I\b))"
    r"|<\|channel>(?:thought)?|<unused94>|<\|im_start\|>think\n|\A(?-i:Here are my reasoning steps:\n)"
    r"|\A(?-i:Here(?: is|'s) my thought process:)(?=(?s:.)*Here(?: is|'s) my response:))"
    rf"|</{_THOUGHT} ?>|\[/(?:think|thinking|thought|reasoning)\]"
    r"|◁/think▷|<\|close\|>think<\|sep\|>"
    rf"|<{_BAR}(?:(?:end{_OF}|/){_BARRED}|{_BARRED}_end){_BAR}>|(?:<\|begin\|>assistant)?<\|content\|>"
    r"|<\|(?:inner_suffix|plamo:end_think:plamo)\|>"
    rf"|{_FINAL}|(?-i:assistantfinal)"
    r"|<channel\|>|<unused95>|<\|im_start\|>answer\n"
    r"|(?P<granite>(?-i:Here(?: is|'s) my response:))|\[BEGIN FINAL RESPONSE\])",
    re.IGNORECASE,
)
# Reasoning at the top of a reply, as Ollama, llama.cpp and Open WebUI print it, in a fence, or with its tags
# escaped. Only whole, these are no words of an answer.
PRINTED = re.compile(
    r"Thinking\.\.\.\r?\n.*?\n\.\.\.done thinking\.|\[Start thinking\].*?(?:\[End thinking\]|\Z)"
    r"|<details type=\"reasoning\".*?(?:</details>|\Z)|```(?:think|thinking|reasoning)\r?\n.*?(?:\n```|\Z)"
    r"|&lt;think&gt;.*?(?:&lt;/think&gt;|\Z)|## Thinking\r?\n.*?\n## Final Response\b",
    re.DOTALL,
)
# In prose, these headings are for the reader.
HEADED = re.compile(
    r"[#* ]{0,6}(?:thinking|thought|reasoning)(?: process)?\**[:\n].*"
    r"\n[#* ]{0,6}(?:final )?(?:answer|response|transcript(?:ion)?)\**[:\n]\**",
    re.DOTALL | re.IGNORECASE,
)
# The keys under which JSON holds reasoning.
REASONS = r"(?i:reason(?:s|ing)?|thoughts?|thinking|rationales?|explanations?|justifications?)"
# Tags that are also plain words. Left open amid text, they are a form's blank or note a pause.
PLAIN_WORD = re.compile(r"<(?!think>)(?:(?P<usual>thinking|thought|reasoning)|\w+)>", re.IGNORECASE)
ANSWER = re.compile(
    rf"(?P<opens><(?:{_ANSWER}){_ATTRIBUTES}>|(?-i:\[ANSWER\])"
    r"|<\|(?:begin_of_(?:solution|answer|(?P<box>box))|start_response|start_text)\|>)"
    rf"|</(?:{_ANSWER})>|\[/ANSWER\]|\[END FINAL RESPONSE\]"
    r"|<\|(?:end_of_(?:solution|answer|box)|end_response|end_text)\|>",
    re.IGNORECASE,
)
BOXED = re.compile(r"\${0,2}\\boxed\{(?:\\text\{([^{}]*)\}|([^{}]*))\}\${0,2}")

# The start of the model's own turn, and of any other.
OWN_TURN = re.compile(
    r"<\|im_start\|>assistant|<\|start_header_id\|>assistant<\|end_header_id\|>|<start_of_turn>model"
    r"|<\|turn>model|<\|start\|>assistant|<[|\uff5c]assistant[|\uff5c]>|\[/INST\]|<\|startoftranscript\|>",
    re.IGNORECASE,
)
OTHER_TURN = re.compile(
    r"(?:<\|im_start\|>|<\|start_header_id\|>|<start_of_turn>|<\|turn>|<\|start\|>|<[|\uff5c])(?:system|user)"
    r"|\[INST\]|<\|startofprev\|>",
    re.IGNORECASE,
)
# The same turns, where the prompt was decoded with the reply and special tokens were dropped.
BARE_TURNS = re.compile(r"(?:system|user)\n.*?\n(?:assistant|model)(?:\n|\Z)|assistant\n", re.DOTALL)
# The token for an unknown word is not among them: it stands for a word that the model got wrong.
TOKENS = re.compile(
    rf"(?:{OWN_TURN.pattern}|<[|\uff5c](?!unk[|\uff5c])[^\s<>]{{1,40}}[|\uff5c]>|<turn\|>"
    r"|<(?:end_of_(?:turn|utterance|sentence)|(?:seed:)?[eb]os|sos|sos/eos|eo[ubt]|special_\d+)>"
    r"|\[\|endofturn\|\]|\[e~\[|</asr_text>"
    r"|<(?:tts_(?:start|end|pad)|audio_\d+|中文|英语)>"  # Step-Audio
    r"|(?:<[a-z]{2,3}>){1,2}<asr>|<notimestamps?>|<\d{1,2}\.\d{1,2}>"  # OWSM and Dolphin
    r"|\[(?:_BEG_|_TT_\d+|_EOT_|SPEAKER_TURN)\]"  # whisper.cpp
    r"|(?-i:<[a-z]{2}-[A-Z]{2}>|\[(?:CLS|SEP|EOS)\]))+",
    re.IGNORECASE,
)
# A CTC recogniser's blank falls within words. In prose, <s> and </s> may be HTML.
BLANKS = re.compile(r"(?:</?s>|<(?:pad|blank|blk|ctc_blank)>|\[PAD\])+")
LANGUAGE = re.compile(r"(?:language ([A-Za-z, ]{1,40}?)\s?)?<asr_text>")

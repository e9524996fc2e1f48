# adqa_answer as the paper's S1: the untrained model, with the tagger and the prompt selector. Add --questions.
model: OpenMOSS-Team/MOSS-Audio-8B-Thinking
tagger: true
selector: true
out: runs/s1

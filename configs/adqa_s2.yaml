# adqa_answer as the paper's S2: the adapter that adqa_paper.yaml trains, with the tagger. Add --questions.
model: OpenMOSS-Team/MOSS-Audio-8B-Thinking
adapter: runs/adqa_gdpo/adapter
tagger: true
out: runs/s2

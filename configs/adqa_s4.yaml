# adqa_ensemble as the paper's S4: two views each of S1 and S2, fused with two of Qwen3-Omni.
scores: [runs/s1x5, runs/s2x5, runs/qwen]
method: fuse
weight: 0.46
views: 2
out: runs/s4

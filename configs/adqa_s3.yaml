# adqa_ensemble as the paper's S3: five views each of S1 and S2 vote.
scores: [runs/s1x5, runs/s2x5]
method: vote
views: 5
out: runs/s3

"""Reading and scoring ten seeded random windows for each query of an annotation file, in this process.

python benchmarks/scoring.py castella_test_release.jsonl predictions.jsonl    # it writes the second
"""

import argparse
from pathlib import Path

import numpy as np
from timing import rounds, summarise

from earwitness.moments.annotations import read_annotations
from earwitness.moments.predictions import Prediction, prediction_lines, read_predictions
from earwitness.moments.scoring import score


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("annotations")
    parser.add_argument("predictions")
    options, rng, found = parser.parse_args(), np.random.default_rng(0), {}
    queries = read_annotations(options.annotations)
    for query in queries:
        near = np.sort(abs(rng.choice(query.windows, 10) + rng.normal(0, 3, (10, 2))))
        found[str(query.id)] = Prediction(np.c_[near, np.sort(rng.random(10))[::-1]].round(4), np.zeros(0), 1, 0)
    with Path(options.predictions).open("xb") as file:
        file.write(prediction_lines(queries, found))

    def work() -> dict:
        truth = read_annotations(options.annotations)
        return score(truth, read_predictions(options.predictions, truth))["brief"]

    print(f"{len(queries)} queries: {summarise(rounds(work, 7))}", work())


if __name__ == "__main__":
    main()

"""Each paper's parts, added one at a time to its small config, with no row evidence. It runs in this process.

python benchmarks/moment_ablation.py uvcom --train TRAIN --dev DEV --features FOLDER --pretrain ANNOTATIONS
"""

import argparse
import tempfile

from earwitness.moments.annotations import by_recording, read_annotations
from earwitness.moments.features import FeatureFolder
from earwitness.moments.refinement import Refinement, refine
from earwitness.moments.retriever import Retriever
from earwitness.moments.scoring import retrieval_metrics
from earwitness.moments.search import search_features
from jobs.cli import parse
from trainers.moments.inputs import make_task
from trainers.moments.loop import train_retriever
from trainers.moments.settings import RetrievalSettings, SfabdTraining, UvcomTraining

JOBS: dict[str, type[RetrievalSettings]] = {"uvcom": UvcomTraining, "sfabd": SfabdTraining}
ARMS: dict[str, dict[str, tuple[str, str | None]]] = {  # The flags of training, and of pre-training if there is any.
    "uvcom": {
        "UVCOM": ("--uvcom.label_loss cross_entropy --uvcom.saliency_windows first", None),
        "+ Varifocal loss": ("--uvcom.saliency_windows first", None),
        "+ every window salient": ("", None),
        "+ pre-training": ("", "--draw_captions false"),
        "+ random query sampling": ("", ""),
    },
    "sfabd": {
        "Baseline": ("--sfabd.augment 0 --sfabd.intra_weight 0 --sfabd.sbd_slope 0", None),
        "+ SFA": ("--sfabd.intra_weight 0 --sfabd.sbd_slope 0", None),
        "+ intra-recording loss": ("--sfabd.sbd_slope 0", None),
        "+ SBD": ("", None),
        "with one space": ("--sfabd.dual_space false", None),
        "with the ConvNet": ("--sfabd.encoder convnet --sfabd.depth 3", None),
    },
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=JOBS)
    for name in ("--train", "--dev", "--features"):
        parser.add_argument(name, required=True)
    parser.add_argument("--pretrain", help="annotations from moments_synthesize, with features in the same folder")
    options = parser.parse_args()
    features, dev = FeatureFolder.open(options.features), read_annotations(options.dev)

    def train(annotations: str, flags: str, out: str) -> str:
        common = [f"--config={options.model}_small", "--evidence.width=0", f"--out={out}"]
        settings = parse(JOBS[options.model], [*common, *flags.split()], None)
        train_retriever(make_task(settings, features, read_annotations(annotations), []), "cpu")
        return f"{out}/model"

    print("| Last epoch | R1@0.5 | R1@0.7 | mAP | Refined by margin | Refined by the rest |")
    for name, (flags, pretraining) in ARMS[options.model].items():
        with tempfile.TemporaryDirectory() as first, tempfile.TemporaryDirectory() as second:
            if pretraining is not None:
                flags += f" --init {train(options.pretrain, pretraining, first)}"
            raw = search_features(Retriever.load(train(options.train, flags, second)), features, by_recording(dev))
        plain, *refined = (
            retrieval_metrics(dev, x) for x in (raw, refine(raw, Refinement()), refine(raw, Refinement(outside="rest")))
        )
        cells = [f"{plain[key]:.1f}" for key in ("R1@0.5", "R1@0.7", "mAP")]
        print(
            "|", " | ".join([name, *cells, *(f"{x['R1@0.7']:.1f} / {x['mAP']:.1f}" for x in refined)]), "|", flush=True
        )


if __name__ == "__main__":
    main()

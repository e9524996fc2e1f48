"""Small retrieval models and data."""

from dataclasses import replace

import numpy as np
import torch
import transformers

from earwitness.data.audio_check import Checked
from earwitness.moments.annotations import read_annotations
from earwitness.moments.batches import EncodedQuery, Segment
from earwitness.moments.check import Audio, CheckedSplit
from earwitness.moments.encoders import Encoder
from earwitness.moments.features import FeatureFolder
from earwitness.moments.recordings import Recording
from earwitness.moments.refinement import Refinement
from earwitness.moments.retriever import Retriever, RetrieverConfig
from earwitness.moments.settings import EvidenceSettings, SfabdSettings, UvcomSettings
from tests.helpers import MODEL, write_jsonl

AUDIO_WIDTH, TEXT_WIDTH = 12, 6
UVCOM = UvcomSettings(16, 2, 16, encoder_layers=2, decoder_layers=2, moments=4, audio_centres=3, text_centres=2)


def write_text_model(folder, kind="DistilBert"):
    torch.manual_seed(0)
    sizes = {"dim": 16, "hidden_dim": 16, "n_layers": 1, "n_heads": 2}
    if kind == "Bert":
        sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = getattr(transformers, f"{kind}Config")(vocab_size=512, initializer_range=0.3, **sizes)
    transformers.AutoModel.from_config(config).save_pretrained(folder)
    transformers.AutoTokenizer.from_pretrained(MODEL).save_pretrained(folder)
    return str(folder)


def small_backbone(kind, text_model):
    if kind == "uvcom":
        return UVCOM
    sfabd = SfabdSettings(12, (4, 4), 8, 8, depth=1, kernel=3, text_model=text_model, text_from_epoch=2, augment=0.5)
    return replace(sfabd, encoder="convnet", depth=2, dual_space=False) if kind == "convnet" else sfabd


def small_retriever(backbone, evidence=8, span_rows=None):
    torch.manual_seed(0)
    text_width = TEXT_WIDTH * isinstance(backbone, UvcomSettings)
    encoder = Encoder("files", "clap", None, 1.0)
    return Retriever(
        RetrieverConfig(backbone, EvidenceSettings(evidence), Refinement(), encoder, AUDIO_WIDTH, text_width, span_rows)
    )


def random_segment(rows, queries, seed):
    rng = np.random.default_rng(seed)

    def ask(number):
        windows = np.sort(rng.uniform(0, rows, (1 + number % 3, 2)), axis=1)
        return EncodedQuery(f"sound {seed} {'x' * number}", rng.normal(size=(2 + seed + number, TEXT_WIDTH)), windows)

    asked = [ask(number) for number in range(queries)]
    return Segment(rng.normal(size=(rows, AUDIO_WIDTH)), asked, frozenset(query.text for query in asked))


def write_retrieval_data(folder, queries=9):
    """An annotation file and a feature folder, both random."""
    rng = np.random.default_rng(0)
    features = FeatureFolder.create(str(folder / "features"), Encoder("clap", "a/b", None, 1.0))
    rows = [
        {
            "qid": n,
            "query": f"sound {n}",
            "vid": str(n % 5),
            "relevant_windows": [[n, n + 4]],
            "captions": [f"sound {n}", "noise"],
        }
        for n in range(queries)
    ]
    for n, row in enumerate(rows):
        features.put_audio(row["vid"], rng.normal(size=(20 + n % 5, AUDIO_WIDTH)), 20 + n % 5)
        for text in row["captions"]:
            features.put_text(text, rng.normal(size=(3, TEXT_WIDTH)))
    annotations = write_jsonl(folder / "annotations.jsonl", rows)
    name_features(features, read_annotations(annotations))
    return annotations, features.folder


def name_features(features, queries, digests=None, origin=""):
    """Tell the folder which audio each recording stands for: by default, that whose digest is its name."""
    digests = digests or {query.recording: query.recording for query in queries}
    audio = {name: Audio(Recording(origin + name), Checked(digest, 1, 1)) for name, digest in digests.items()}
    return features.holding([CheckedSplit("", queries, audio)])

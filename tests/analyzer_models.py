"""Small random checkpoints of the analyzers' architectures, in the layouts that their libraries load."""

import subprocess
import sys

import numpy as np
import torch
import transformers
import yaml

from tests.helpers import MODEL

ECAPA = """
compute_features: !new:speechbrain.lobes.features.Fbank {n_mels: 80}
mean_var_norm: !new:speechbrain.processing.features.InputNormalization {norm_type: sentence, std_norm: false}
embedding_model: !new:speechbrain.lobes.models.ECAPA_TDNN.ECAPA_TDNN
    {input_size: 80, channels: [32, 32, 32, 32, 96], attention_channels: 16, lin_neurons: 24}
classifier: !new:speechbrain.lobes.models.ECAPA_TDNN.Classifier {input_size: 24, out_neurons: 4}
modules:
    compute_features: !ref <compute_features>
    mean_var_norm: !ref <mean_var_norm>
    embedding_model: !ref <embedding_model>
    classifier: !ref <classifier>
pretrainer: !new:speechbrain.utils.parameter_transfer.Pretrainer
    loadables: {embedding_model: !ref <embedding_model>}
"""
AS_PUBLISHED = """    paths: {{embedding_model: !ref <pretrained_path>/embedding_model.ckpt}}
pretrained_path: {}
"""


SAVE_ECAPA = """
import hyperpyyaml, torch
torch.manual_seed(0)
model = hyperpyyaml.load_hyperpyyaml(open("hyperparams.yaml"))["embedding_model"]
torch.save(model.state_dict(), "embedding_model.ckpt")
"""


def write_ecapa(folder):
    """In another process: SpeechBrain's lazy modules raise when Hypothesis looks through `sys.modules`."""
    (folder / "hyperparams.yaml").write_text(ECAPA)
    subprocess.run([sys.executable, "-c", SAVE_ECAPA], cwd=folder, check=True)
    return str(folder)


def write_diarizer(folder):
    """speaker-diarization-community-1's parts. Its segmentation always hears one speaker."""
    import lightning
    from pyannote.audio.core.task import Problem, Resolution, Specifications
    from pyannote.audio.models.embedding import XVectorSincNet
    from pyannote.audio.models.segmentation import PyanNet

    torch.manual_seed(0)
    segmentation, embedding = PyanNet(lstm={"hidden_size": 8, "num_layers": 1}), XVectorSincNet(dimension=128)
    segmentation.specifications = Specifications(
        Problem.MONO_LABEL_CLASSIFICATION,
        Resolution.FRAME,
        2.0,
        classes=list("abc"),
        powerset_max_classes=2,
        permutation_invariant=True,
    )
    embedding.specifications = Specifications(Problem.REPRESENTATION, Resolution.CHUNK, 2.0)
    segmentation.build()
    segmentation.classifier.bias.data[1] = 10
    for name, model in {"segmentation": segmentation, "embedding": embedding}.items():
        checkpoint = {"state_dict": model.state_dict(), "hyper_parameters": dict(model.hparams)}
        model.on_save_checkpoint(checkpoint)
        (folder / name).mkdir()
        torch.save(
            checkpoint | {"pytorch-lightning_version": lightning.__version__}, folder / name / "pytorch_model.bin"
        )
    (folder / "plda").mkdir()
    np.savez(folder / "plda/xvec_transform.npz", mean1=np.zeros(128), mean2=np.zeros(128), lda=np.eye(128))
    np.savez(folder / "plda/plda.npz", mu=np.zeros(128), tr=np.eye(128), psi=np.ones(128))
    parts = {name: f"$model/{name}" for name in ("segmentation", "embedding", "plda")} | {"segmentation_step": 0.5}
    config = {
        "pipeline": {"name": "pyannote.audio.pipelines.SpeakerDiarization", "params": parts},
        "params": {"clustering": {"threshold": 0.6, "Fa": 0.07, "Fb": 0.8}, "segmentation": {"min_duration_off": 0.0}},
    }
    (folder / "config.yaml").write_text(yaml.safe_dump(config))
    return str(folder)


def write_clap(folder, pairs=None):
    """With `pairs` of captions and 48 kHz waveforms, its last audio layer is fitted to match them."""
    torch.manual_seed(0)
    text = {
        "vocab_size": 512,
        "hidden_size": 32,
        "intermediate_size": 32,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
    }
    audio = {"patch_embeds_hidden_size": 8, "hidden_size": 64, "depths": [1] * 4, "num_attention_heads": [1] * 4}
    config = transformers.ClapConfig(
        text_config=text | {"pad_token_id": 440, "max_position_embeddings": 1024}, audio_config=audio, projection_dim=32
    )
    model, tokenizer = transformers.ClapModel(config).eval(), transformers.AutoTokenizer.from_pretrained(MODEL)
    extractor = transformers.ClapFeatureExtractor(truncation="rand_trunc")
    for parameter in model.text_model.parameters():
        if parameter.ndim == 2:
            torch.nn.init.normal_(parameter, std=0.3)
    if pairs:
        with torch.no_grad():
            features = extractor(list(pairs.values()), sampling_rate=48000, return_tensors="pt").input_features
            last = model.audio_projection.linear2
            inputs = model.audio_projection.linear1(model.audio_model(features.float()).pooler_output).relu()
            targets = model.get_text_features(**tokenizer(list(pairs), padding=True, return_tensors="pt")).pooler_output
            last.weight.copy_((torch.linalg.pinv(inputs) @ targets).T)
            last.bias.zero_()
    for part in (model, tokenizer, extractor):
        part.save_pretrained(folder)
    return str(folder)

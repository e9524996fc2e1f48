"""The features stage."""

from collections.abc import Sequence

from earwitness.errors import describe_problems, require
from earwitness.moments.check import CheckedSplit
from earwitness.moments.features import FeatureFolder
from trainers.moments.settings import EncodingSettings


def extract_features(
    folder: FeatureFolder, splits: Sequence[CheckedSplit], settings: EncodingSettings, texts: bool = True
) -> FeatureFolder:
    """Encode what the folder lacks, and give it with its names standing for these recordings."""
    features = folder.holding(splits)
    lacking = {
        audio.checked.digest: audio.recording
        for split in splits
        for name, audio in split.audio.items()
        if not (folder.has_audio(audio.checked.digest) or folder.adopt(name, audio))
    }
    wanted = dict.fromkeys(text for split in splits for q in split.queries for text in (q.text, *q.captions) if texts)
    unread = [text for text in wanted if not folder.has_text(text)]
    if lacking or unread:
        from actors.cluster import connect
        from actors.encoding import encode

        with connect():
            problems = encode(folder, lacking, unread, settings.workers, settings.compute)
        require(not problems, describe_problems("The encoding", list(problems.values())))
    return features

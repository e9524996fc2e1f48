"""The features stage."""

from collections.abc import Sequence

from earwitness.errors import UserError, report_or_skip, require
from earwitness.moments.annotations import Query, by_recording
from earwitness.moments.features import FeatureFolder
from earwitness.moments.recordings import AudioIndex, Recording
from trainers.moments.settings import EncodingSettings


def extract_features(
    features: FeatureFolder,
    splits: Sequence[tuple[str, Sequence[Query], bool]],
    settings: EncodingSettings,
    texts: bool = True,
) -> list[list[Query]]:
    """Encode what the folder lacks for each (file, queries, skip_bad), and give the queries that have audio."""
    index, kept = AudioIndex(settings.audio), []
    lacking: dict[str, Recording] = {}
    for location, queries, skip_bad in splits:
        bad = {}
        for first, *_ in by_recording(queries):
            try:
                recording = index.find(first.recording)
                if not features.has_audio(first.recording, recording.stamp):
                    _check(recording, first)
                    lacking[first.recording] = recording
            except UserError as error:
                bad[first.recording] = str(error)
        kept.append(_without(location, queries, bad, skip_bad))
    wanted = dict.fromkeys(text for queries in kept for q in queries for text in (q.text, *q.captions) if texts)
    unread = [text for text in wanted if not features.has_text(text)]
    if not lacking and not unread:
        return kept

    from actors.cluster import connect
    from actors.encoding import encode

    with connect():
        broken = encode(features, lacking, unread, settings.workers, settings.compute)
    return [
        _without(location, own, broken, skip_bad) for (location, _, skip_bad), own in zip(splits, kept, strict=True)
    ]


def _check(recording: Recording, query: Query) -> None:
    if seconds := recording.check():
        require(
            seconds > 0.75 * (query.duration or 0) - 1,
            f"{recording.path} lasts {seconds:.0f} s, and is annotated as {query.duration} s. Fix one of them.",
        )


def _without(location: str, queries: Sequence[Query], bad: dict[str, str], skip_bad: bool) -> list[Query]:
    problems = [f"{query.place}: {bad[query.recording]}" for query in queries if query.recording in bad]
    return report_or_skip(location, problems, [query for query in queries if query.recording not in bad], skip_bad)

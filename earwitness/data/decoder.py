"""The one audio decoder, on PyAV. It gives every sample of a file at its true time, or refuses the file."""

import itertools
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

import av
import numpy as np

from earwitness.data import containers, storage
from earwitness.errors import UserError, require

LONGEST_HOURS, LOWEST_RATE = 100, 1000
LOUDEST = 32
"""Full scale is 1. A float recording may pass it, but not by 30 dB; integers that were stored as floats do."""
GAP_SECONDS = 0.1
"""The times that a live recorder gives its packets wander by less."""
DRIFT = 0.001
"""By how much a recorder's clock and its count of samples may part."""
PREROLL_SECONDS = 1
"""After a seek, a lossy codec needs some packets before its output is right."""
MP3_FRAME = 1152
"""Some encoders count the frame that holds the header."""

_OPTIONS = {
    # Other demuxers, such as those of playlists, open files and URLs that are named inside the file.
    "format_whitelist": "aac,aiff,au,caf,flac,ircam,matroska,mov,mp3,nistsphere,ogg,voc,w64,wav,wv",
    "protocol_whitelist": "none",
    # Searching a WAV's samples for a hidden DTS stream takes ten times as long as reading a short clip.
    "max_probe_packets": "0",
}
_CHECKSUMMED = ("flac", "wavpack")
_TAGS = (b"TAG", b"APETAGEX", b"LYRICSBEGIN", b"ID3")
_PADDING_BYTES = 4096


@contextmanager
def decoding(source: storage.Source) -> Iterator["Decoder"]:
    name = storage.name_of(source)
    with storage.reading(source) as file:
        big_endian = file.read(4) == b"RIFX"
        file.seek(0)
        try:
            container = av.open(_Unnamed(file), "r", container_options=_OPTIONS)
        except av.FFmpegError as error:
            raise UserError(
                f"cannot decode {name}: it is cut short, damaged, or in a format that is not read. "
                "Give a whole WAV, FLAC, MP3, Ogg, Opus, M4A, MP4 or WebM file."
            ) from error
        with container:
            yield Decoder(name, file, container, big_endian)


class _Unnamed:
    """A file as FFmpeg gets it. It has no name, so that the content alone decides what it is."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self.read, self.tell = file, file.read, file.tell

    def seek(self, offset: int, whence: int) -> int:
        try:
            return self._file.seek(offset, whence)
        except (OSError, ValueError, OverflowError):  # A header led outside the file, which FFmpeg can deal with.
            return -1


class Decoder:
    """A file's first audio track."""

    def __init__(self, name: str, file: BinaryIO, container: av.container.InputContainer, big_endian: bool) -> None:
        self.name, self._file, self._container = name, file, container
        require(container.streams.audio, f"{name} holds no audio. Replace the file.")
        self._track = container.streams.audio[0]
        codec: Any = self._track.codec_context
        if not codec or not codec.sample_rate:
            raise self._refusal("is damaged, or its codec is unknown")
        self.rate = codec.sample_rate
        self._frames_per_tick = float(self._track.time_base * self.rate)
        self._demuxer, self._codec = container.format.name.partition(",")[0], codec.codec.canonical_name
        self._check_limits((container.duration or 0) / av.time_base)
        if big_endian and re.fullmatch(r"pcm_\w+le", self._codec):  # FFmpeg opens a RIFX file, but decodes noise.
            layout, codec = codec.layout, av.CodecContext.create(self._codec.removesuffix("le") + "be", "r")
            codec.sample_rate, codec.layout = self.rate, layout
        self._context = codec
        if self._codec in _CHECKSUMMED:
            codec.options = {"err_detect": "crccheck+explode"}
        # Where all of a Vorbis stream fits one page, FFmpeg trims its end wrongly. So both ends are trimmed here.
        self._priming, self._end = 0, sys.maxsize
        if (self._demuxer, self._codec) == ("ogg", "vorbis") and self._track.duration:
            codec.options = {"flags2": "+skip_manual"}
            self._priming, self._end = 1, self._track.duration  # The first packet only primes the decoder.

    def seconds(self, first: int = 0) -> Iterator[np.ndarray]:
        """Float32 [channel, frame] for each second from the `first` on. The last may be shorter."""
        held: list[np.ndarray] = []
        count = 0
        for position, samples in self._samples(first * self.rate):
            held.append(samples[:, max(0, first * self.rate - position) :])
            count += held[-1].shape[1]
            if count >= self.rate:
                joined, whole = np.concatenate(held, axis=1), count - count % self.rate
                yield from (self._scaled(joined[:, at : at + self.rate]) for at in range(0, whole, self.rate))
                held, count = [joined[:, whole:]], count - whole
        if count:
            yield self._scaled(np.concatenate(held, axis=1))

    def _samples(self, wanted: int) -> Iterator[tuple[int, np.ndarray]]:
        """Each decoded piece that ends after frame `wanted`, with the frame at which it starts."""
        pieces: Iterator[av.AudioFrame] = itertools.islice(self._pieces(), self._priming, None)
        position = 0
        if not (opening := next(pieces, None)):
            raise UserError(f"{self.name} holds no audio. Replace the file.")
        due = origin = self._time(opening) or 0
        if origin and self._demuxer == "flac":
            raise self._refusal("is damaged at its start")
        if wanted > PREROLL_SECONDS * self.rate and self._seeks_exactly():
            pieces = self._pieces_from(origin + wanted - PREROLL_SECONDS * self.rate)
            if not (opening := next(pieces, None)):
                return
            due = self._time(opening) or 0
            position = due - origin
        allowed = 0 if self._demuxer == "flac" else GAP_SECONDS * self.rate
        channels = opening.layout.nb_channels
        for piece in itertools.chain([opening], pieces):
            time = self._time(piece)
            if time is not None and abs(time - due) > allowed:
                raise self._refusal(f"is damaged, or has a gap, at {position / self.rate:.1f} s")
            if (piece.sample_rate, piece.layout.nb_channels) != (self.rate, channels):
                raise self._refusal(f"changes its rate or its channels at {position / self.rate:.1f} s")
            if position + piece.samples > wanted:
                samples = piece.to_ndarray()
                samples = samples if len(samples) == channels else samples.reshape(-1, channels).T
                yield position, samples[:, : max(0, self._end - position)]
            due, position = (due if time is None else time) + piece.samples, position + piece.samples
        self._check_end(position)

    def _pieces(self) -> Iterator[av.AudioFrame]:
        """An MP3 may end in tags or padding that do not decode. Anything else that does not is damage."""
        last, ended = None, False
        try:
            for packet in self._container.demux(self._track):
                try:
                    pieces = self._context.decode(packet)
                except av.InvalidDataError:
                    ended = ended or (self._demuxer == "mp3" and _is_trailer(bytes(packet)))
                    if not ended:
                        raise
                    continue
                if pieces and ended:
                    raise self._refusal("is damaged, or is several files joined end to end")
                last = packet if packet.size else last
                yield from pieces
        except av.FFmpegError as error:
            raise self._refusal("is cut short or damaged") from error
        if last and self._demuxer == "mp3" and containers.mp3_frame_is_cut(bytes(last), self.rate):
            raise self._refusal(containers.CUT)

    def _pieces_from(self, time: int) -> Iterator[av.AudioFrame]:
        try:
            self._container.seek(int(time / self._frames_per_tick), stream=self._track)
        except av.FFmpegError as error:
            raise self._refusal(f"is damaged, or ends before {time / self.rate:.0f} s") from error
        return itertools.islice(self._pieces(), self._priming, None)

    def _seeks_exactly(self) -> bool:
        """Video containers round their times or take them from a wall clock, so frames are counted from the start."""
        if self._demuxer in ("matroska", "mov"):
            return False
        return self._codec.startswith("pcm_") or self._demuxer in ("flac", "mp3", "ogg")

    def _time(self, piece: av.AudioFrame) -> int | None:
        return None if piece.pts is None else round(piece.pts * self._frames_per_tick)

    def _check_end(self, frames: int) -> None:
        self._check_limits(frames / self.rate)
        if fault := containers.fault(self._file, self._demuxer):
            raise self._refusal(fault)
        if frames < self._fewest_frames():
            raise self._refusal(f"is cut short or damaged, since its audio stops at {frames / self.rate:.2f} s")

    def _fewest_frames(self) -> float:
        """The length that the header states, less what it may count of a codec's delay. 0 if it states none."""
        track, slack = self._track, max(GAP_SECONDS * self.rate, 2048)
        if self._demuxer == "matroska":  # The container's own length is that of its longest track.
            stated = re.fullmatch(r"(\d+):(\d+):(\d+\.?\d*)", track.metadata.get("DURATION", ""))
            end = 3600 * int(stated[1]) + 60 * int(stated[2]) + float(stated[3]) if stated else 0
            return (end * self.rate - (track.start_time or 0) * self._frames_per_tick) * (1 - DRIFT) - slack
        if self._demuxer == "caf" and self._codec.startswith("pcm_"):
            return track.frames
        if self._demuxer in ("ogg", "wav", "w64") or self._container.duration_estimation_method != "stream":
            return 0
        frames = round((track.duration or 0) * self._frames_per_tick)
        if self._demuxer == "mov":
            return frames * (1 - DRIFT) - slack
        return frames - MP3_FRAME * (self._demuxer == "mp3")

    def _check_limits(self, seconds: float) -> None:
        require(
            self.rate >= LOWEST_RATE and seconds <= LONGEST_HOURS * 3600,
            f"{self.name} lasts {seconds / 3600:.3g} hours at {self.rate} Hz. "
            f"Give at most {LONGEST_HOURS} hours, at {LOWEST_RATE} Hz or more.",
        )

    def _scaled(self, samples: np.ndarray) -> np.ndarray:
        if samples.dtype.kind != "f":
            full_scale = np.float32(2 ** (8 * samples.itemsize - 1))
            return samples.astype(np.float32) / full_scale - (samples.dtype.kind == "u")
        peak = np.abs(samples).max()
        require(np.isfinite(peak), f"{self.name} holds samples that are not numbers. Export it again.")
        require(
            peak <= LOUDEST,
            f"{self.name} holds float samples as large as {peak:.0f}, where full scale is 1. "
            "Divide them by their full scale, such as 32768, or save them as integers.",
        )
        return samples.astype(np.float32, copy=False)

    def _refusal(self, fault: str) -> UserError:
        return UserError(
            f"{self.name} {fault}. Copy it again, or keep what plays with "
            "`ffmpeg -i FILE -af aresample=async=1 NEW.flac`."
        )


def _is_trailer(packet: bytes) -> bool:
    return packet.startswith(_TAGS) or (len(packet) <= _PADDING_BYTES and not packet.partition(b"TAG")[0].strip(b"\0"))

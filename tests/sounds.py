"""Audio files as FFmpeg writes them."""

import io

import av
import numpy as np


class Pipe(io.BytesIO):
    """A writer cannot go back in it to fill in a length."""

    def seekable(self):
        return False


def noise(seconds, rate=48000, seed=0):
    return np.random.default_rng(seed).uniform(-0.3, 0.3, round(seconds * rate)).astype(np.float32)


def encoded(waveform, muxer, codec, rate=48000, piped=False, video_seconds=0, **options):
    file = Pipe() if piped else io.BytesIO()
    planes = np.atleast_2d(waveform).astype(np.float32)
    layout = ("mono", "stereo")[len(planes) - 1]
    with av.open(file, "w", muxer, container_options=options) as container:
        sound = container.add_stream(codec, rate, {"strict": "experimental"}, layout=layout)
        if video_seconds:
            video = container.add_stream("libvpx" if muxer == "webm" else "mpeg4", 5, width=16, height=16)
            for _ in range(5 * video_seconds):
                container.mux(video.encode(av.VideoFrame.from_ndarray(np.zeros((16, 16, 3), np.uint8))))
            container.mux(video.encode())
        for start in range(0, planes.shape[1], 4096):
            frame = av.AudioFrame.from_ndarray(planes[:, start : start + 4096].copy(), "fltp", layout)
            frame.rate, frame.pts = rate, start
            container.mux(sound.encode(frame))
        container.mux(sound.encode())
    return file.getvalue()

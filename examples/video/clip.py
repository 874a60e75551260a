"""A clip to try the pipeline on: a ball that crosses the picture once, over moving colours, with a beep each second."""

import av
import numpy as np

SAMPLE_RATE = 44_100


def render(file, seconds=6.0, width=1280, height=720, rate=24, audio=True, rotation=0):
    with av.open(file, "w") as output:
        # Full colour planes allow any size; the usual halved ones need an even one.
        pixels = "yuv444p" if width % 2 or height % 2 else "yuv420p"
        video = output.add_stream("libx264", rate, {"preset": "superfast"}, width=width, height=height, pix_fmt=pixels)
        if rotation:
            video.set_display_rotation(rotation)
        sound = output.add_stream("aac", SAMPLE_RATE, layout="mono") if audio else None
        frames = max(1, round(seconds * rate))
        for number in range(frames):
            output.mux(video.encode(_picture(number / frames, width, height)))
        output.mux(video.encode())
        if sound:
            output.mux([*sound.encode(_beeps(frames / rate)), *sound.encode()])


def _picture(share, width, height):
    y, x = np.ogrid[:height, :width]
    colours = 80 + 70 * np.sin(2 * np.pi * (x[..., None] / width + share + np.array([0, 1 / 3, 2 / 3])))
    picture = np.repeat(colours.astype(np.uint8), height, axis=0)
    ball_x, ball_y = width * (0.1 + 0.8 * share), height * (0.7 - 0.4 * abs(np.sin(4 * np.pi * share)))
    picture[(x - ball_x) ** 2 < (min(width, height) / 12) ** 2 - (y - ball_y) ** 2] = 255
    return av.VideoFrame.from_ndarray(picture, format="rgb24")


def _beeps(seconds):
    time = np.arange(round(seconds * SAMPLE_RATE)) / SAMPLE_RATE
    wave = 0.3 * np.sin(2 * np.pi * 440 * time) * np.exp(-12 * (time % 1))
    frame = av.AudioFrame.from_ndarray(wave.astype(np.float32)[None], format="fltp", layout="mono")
    frame.sample_rate, frame.pts = SAMPLE_RATE, 0
    return frame

"""Reading a video as it comes: rotated, with odd pixels, a varying frame rate, or a clock that starts anywhere."""

import math
from fractions import Fraction
from itertools import chain

import av

SAMPLE_RATE = 48_000
TURNS = {90: [("transpose", "cclock")], 180: [("hflip", None), ("vflip", None)], 270: [("transpose", "clock")]}


class BadVideo(Exception):
    pass


def describe(file):
    with av.open(file) as container:
        video, audio = container.streams.best("video"), container.streams.best("audio")
        first = next(container.decode(video), None) if video and video.codec_context else None
        if first is None or video.disposition & av.stream.Disposition.attached_pic:
            raise BadVideo(f"{file} has no video that can be decoded")
        if first.time is None:
            raise BadVideo(f"{file} is a bare stream without times; put it in a container such as MP4")
        rate = min(Fraction(video.guessed_rate or 30).limit_denominator(1001), Fraction(60))
        shape = first.width * float(video.sample_aspect_ratio or 1), first.height
        rotation = round(first.rotation / 90) * 90 % 360
        start, tracks = first.time, (video.index, audio.index if audio and audio.codec_context else None)
    ends = _ends(file, 1 / rate)
    picture_ends, sound_ends = (ends.get(track, start) for track in tracks)
    # Sound often overhangs by a little. If it really goes on, the last picture is held.
    end = sound_ends if sound_ends > picture_ends + 0.5 else picture_ends
    return {
        "file": file,
        "start": start,
        "rate": str(rate),
        "frames": max(1, round((end - start) * rate)),
        "rotation": rotation,
        "shape": shape[::-1] if rotation % 180 else shape,
        "hasAudio": sound_ends > start,
    }


def _ends(file, frame_seconds):
    """When each track ends, by its packets: the duration in a header is often missing or wrong."""
    ends = {}
    with av.open(file) as container:
        for packet in container.demux():
            time = packet.dts if packet.pts is None else packet.pts
            if time is not None and not packet.is_discard:
                end = float(time * packet.time_base + ((packet.duration or 0) * packet.time_base or frame_seconds))
                ends[packet.stream.index] = max(end, ends.get(packet.stream.index, end))
    return ends


def frames_at(file, times):
    """The frame that is on screen at each time."""
    frames = _frames_from(file, times[0])
    shown, coming = next(frames), next(frames, None)
    for time in times:
        while coming is not None and coming.time <= time:
            shown, coming = coming, next(frames, None)
        yield shown


def _frames_from(file, time):
    """Some formats seek past what was asked for, so ask for ever earlier places; at last, read from the start."""
    for seconds_early in (0, 2, 10, 60, None):
        with av.open(file) as container:
            video = container.streams.best("video")
            video.thread_type = "AUTO"
            try:
                if seconds_early is not None:
                    container.seek(math.floor((time - seconds_early) / video.time_base), stream=video)
                frames = (frame for frame in container.decode(video) if frame.time is not None)
                first = next(frames, None)
            except av.FFmpegError:
                continue
            if first is not None and (first.time <= time or seconds_early is None):
                yield from chain([first], frames)
                return
    raise BadVideo(f"{file} cannot be decoded at {time:.1f} s")


def upright(frames, width, height, rotation):
    stored = (height, width) if rotation % 180 else (width, height)
    scaled = (frame.reformat(*stored, "yuv420p", dst_color_range="MPEG") for frame in frames)
    return filters(scaled, *TURNS.get(rotation, ()), ("setsar", "1"))


def filters(frames, *steps):
    """The frames, through a chain of FFmpeg's filters."""
    first, graph = next(frames), av.filter.Graph()
    if isinstance(first, av.VideoFrame):
        ends = graph.add_buffer(template=first, time_base=first.time_base), graph.add("buffersink")
    else:
        source = graph.add_abuffer(
            None, first.sample_rate, first.format.name, first.layout.name, time_base=first.time_base
        )
        ends = source, graph.add("abuffersink")
    graph.link_nodes(ends[0], *(graph.add(*step) for step in steps), ends[1]).configure()
    for frame in chain([first], frames, [None]):
        try:
            graph.push(frame)
            while True:
                yield graph.pull()
        except av.BlockingIOError:
            continue
        except av.error.EOFError:
            return

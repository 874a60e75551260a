"""The video pipeline's handlers: `python handlers.py TYPE`.

Each reads SHOAL_PAYLOAD_FILE, keeps its files in SHOAL_WORKSPACE and prints its result, so it runs the same as a
process and in a pod. Each overwrites what an earlier attempt left.
"""

import heapq
import json
import math
import os
import re
import shutil
import sys
from fractions import Fraction
from pathlib import Path

import av
from media import SAMPLE_RATE, BadVideo, describe, filters, frames_at, upright

SEGMENT_SECONDS = 2
LADDER = (1080, 720, 480, 360, 240, 180, 144)
"""By the shorter side, so that a portrait video gets the same quality."""


def probe(payload):
    source = describe(payload["video"])
    has_audio, (width, height) = source.pop("hasAudio"), source.pop("shape")
    # A chunk is whole segments: about eight chunks for a clip, and a minute each for a film.
    segment = segment_frames(source)
    length = segment * min(math.ceil(source["frames"] / segment / 8), 60 // SEGMENT_SECONDS)
    chunks = [[first, min(length, source["frames"] - first)] for first in range(0, source["frames"], length)]
    print(f"{width:.0f}x{height:.0f}, {seconds_of(source):.2f} s, {'with' if has_audio else 'no'} audio")
    return {"renditions": renditions_for(width, height), "chunks": chunks, "hasAudio": has_audio, "source": source}


def renditions_for(width, height):
    """The source's own size, then each rung down to 360, or further to make three. Nothing is scaled up."""
    shorter = min(width, height)
    sides = [min(even(shorter), LADDER[0])]
    for side in LADDER:
        if side <= 0.85 * sides[-1] and (side >= 360 or len(sides) < 3):
            sides.append(side)
    scaled = ((side, even(width * side / shorter), even(height * side / shorter)) for side in sides)
    return [{"name": f"{side}p", "width": wide, "height": high} for side, wide, high in scaled]


def encode(payload):
    source, size, (first, count) = payload["source"], payload["size"], payload["chunk"]
    rate, file = Fraction(source["rate"]), f"{size['name']}-{first}.mp4"
    with av.open(file, "w") as output:
        # Without B-frames, packets are in the order of their frames, and chunks join by counting.
        options = {"preset": "veryfast", "crf": "23", "bf": "0", "sc_threshold": "0", "g": str(segment_frames(source))}
        stream = output.add_stream("libx264", rate, options, width=size["width"], height=size["height"])
        # The middle of each frame's time, so that rounding in the source cannot pick its neighbour.
        times = [source["start"] + (number + 0.5) / rate for number in range(first, first + count)]
        pictures = upright(frames_at(source["file"], times), size["width"], size["height"], source["rotation"])
        for number, picture in enumerate(pictures):
            picture.pts, picture.time_base, picture.pict_type = number, 1 / rate, 0
            output.mux(stream.encode(picture))
            if number % 15 == 0:
                print(f"shoal:progress {100 * number // count} frame {number} of {count}", flush=True)
        output.mux(stream.encode())
    return file


def encode_audio(payload):
    """In one piece, because AAC clicks where pieces join."""
    source, size = payload["source"], payload["size"]
    file, seconds = f"{size['name']}.m4a", seconds_of(source)
    with av.open(source["file"]) as original, av.open(file, "w") as output:
        track = original.streams.best("audio")
        stream = output.add_stream("aac", SAMPLE_RATE, layout="stereo")
        stream.bit_rate = 128_000 if min(size["width"], size["height"]) >= 480 else 96_000
        in_step_with_the_picture = filters(
            original.decode(track),
            ("asetpts", f"PTS-({source['start']:f})/TB"),
            ("aresample", f"{SAMPLE_RATE}:async=1:first_pts=0"),
            ("apad", f"whole_dur={seconds:f}"),
            ("atrim", f"end={seconds:f}"),
        )
        for sound in in_step_with_the_picture:
            output.mux(stream.encode(sound))
        output.mux(stream.encode())
    return file


def stitch(payload):
    """Join a rendition's chunks and audio into segments, without encoding again."""
    size, frame_seconds = payload["size"], 1 / Fraction(payload["source"]["rate"])
    playlist = Path(size["name"], "index.m3u8")
    shutil.rmtree(playlist.parent, ignore_errors=True)
    playlist.parent.mkdir()
    # Less than a segment, which ends at the first key frame after it.
    options = {"hls_time": "0.1", "hls_playlist_type": "vod"}
    with av.open(playlist, "w", options=options) as output:
        tracks = [(payload["chunks"], frame_seconds)] + [([payload["audio"]], None)] * bool(payload["audio"])
        copies = [copied(files, add_stream_like(files[0], output), step) for files, step in tracks]
        codecs = f"avc1.{output.streams.video[0].codec_context.extradata[1:4].hex()}" + ",mp4a.40.2" * (len(tracks) - 1)
        for packet in heapq.merge(*copies, key=lambda packet: packet.dts * packet.time_base):
            output.mux(packet)
    # The muxer rounds a very short clip's target down to 0, which players refuse.
    playlist.write_text(text := playlist.read_text().replace("TARGETDURATION:0\n", "TARGETDURATION:1\n"))
    segments = re.findall(r"#EXTINF:([\d.]+),\n(.+)", text)
    peak = max(8 * playlist.with_name(name).stat().st_size / max(float(seconds), 0.5) for seconds, name in segments)
    return size | {"bandwidth": math.ceil(peak), "codecs": codecs}


def add_stream_like(file, output):
    with av.open(file) as part:
        return output.add_stream_from_template(part.streams[0])


def copied(files, stream, frame_seconds):
    number = 0
    for file in files:
        with av.open(file) as part:
            for packet in filter(lambda packet: packet.size, part.demux()):
                if frame_seconds:
                    packet.pts, packet.dts, packet.duration, packet.time_base = number, number, 1, frame_seconds
                packet.stream, number = stream, number + 1
                yield packet


def package(payload):
    out, lines, playlists = Path(payload["out"]), ["#EXTM3U", "#EXT-X-INDEPENDENT-SEGMENTS"], []
    for rendition in (each["stitch"] for each in payload["renditions"]):
        shutil.copytree(rendition["name"], out / rendition["name"], dirs_exist_ok=True)
        about = 'BANDWIDTH={bandwidth},RESOLUTION={width}x{height},CODECS="{codecs}"'.format_map(rendition)
        lines += f"#EXT-X-STREAM-INF:{about}", f"{rendition['name']}/index.m3u8"
        playlists.append(str(out / lines[-1]))
    (out / "master.m3u8").write_text("\n".join(lines) + "\n")
    return {"master": str(out / "master.m3u8"), "playlists": playlists}


def verify(payload):
    """Play every rendition to its end."""
    source, playlists = payload["source"], payload["playlists"]
    for number, playlist in enumerate(playlists):
        print(f"shoal:progress {100 * number // len(playlists)} playing {Path(playlist).parent.name}", flush=True)
        frames = samples = 0
        with av.open(playlist) as stream:
            for frame in stream.decode():
                frames += isinstance(frame, av.VideoFrame)
                samples += getattr(frame, "samples", 0)
        if frames != source["frames"]:
            sys.exit(f"{playlist} has {frames} frames, not {source['frames']}")
        if abs(samples / SAMPLE_RATE - seconds_of(source) * payload["hasAudio"]) > 0.1:
            sys.exit(f"{playlist} has {samples / SAMPLE_RATE:.2f} s of audio, for {seconds_of(source):.2f} s of video")
    return {"renditions": len(playlists), "seconds": round(seconds_of(source), 3)}


def seconds_of(source):
    return float(source["frames"] / Fraction(source["rate"]))


def segment_frames(source):
    return max(1, round(SEGMENT_SECONDS * Fraction(source["rate"])))


def even(pixels):
    """H.264 halves the colour planes."""
    return max(2, round(pixels) // 2 * 2)


HANDLERS = {
    "probe": probe,
    "encode": encode,
    "encodeAudio": encode_audio,
    "stitch": stitch,
    "package": package,
    "verify": verify,
}

if __name__ == "__main__":
    given = json.loads(Path(os.environ["SHOAL_PAYLOAD_FILE"]).read_bytes())
    os.chdir(os.environ["SHOAL_WORKSPACE"])
    try:
        print("shoal:result", json.dumps(HANDLERS[sys.argv[1]](given)))
    except (BadVideo, av.InvalidDataError, av.error.EOFError, FileNotFoundError) as error:
        print(error)
        sys.exit(os.EX_DATAERR)

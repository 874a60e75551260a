"""POP's handler contract: the payload arrives in variables, and the handler reports by annotating its own pod."""

import zlib
from base64 import b64encode

import msgspec
from msgspec import Struct

from shoal.config.launcher import PopConfig
from shoal.domain.values import dump, load, size_bytes
from shoal.messages.runners import Task
from shoal_pod_launcher.pods.model import Pod
from shoal_pod_launcher.pods.sizes import Unlaunchable

PROGRESS = "pop.report.progress"
RESULT = "pop.report.payload"
SEGMENT_CHARACTERS = 100_000
LONGEST_VALUE_BYTES = 131_000
"""Linux starts no process with a longer variable, nor with much more than 2 MiB of them."""
MOST_SEGMENTS = 18


class Diagnostic(Struct):
    message: str | None = None


class Progress(Struct, rename="camel"):
    processing_state: str | None = None
    processing_state_message: str | None = None
    percent_complete: float | None = None
    diagnostic_events: list[Diagnostic] | None = None

    @property
    def is_complete(self) -> bool:
        return self.processing_state == "COMPLETE"

    @property
    def error(self) -> str:
        """Why this is not a success; empty if it is."""
        if not self.is_complete:
            return "the handler ended without reporting COMPLETE"
        if self.processing_state_message == "succeeded":
            return ""
        messages = [event.message for event in self.diagnostic_events or () if event.message]
        return ": ".join([f"the handler reported {self.processing_state_message!r}", *messages])


def plain_variables(task: Task) -> dict[str, str]:
    extras = task.extras
    named = {
        "AGENDA_ID": task.agenda_id,
        "CID": extras.cid if extras else "",
        "CUSTOMER_ID": task.customer_id,
        "OPERATION_NAME": task.operation,
        "OPERATION_ID": extras.operation_id if extras else "",
    }
    return {name: value for name, value in named.items() if value}


def secret_variables(settings: PopConfig, payload_json: str, last_progress: str) -> dict[str, str]:
    resumed = {"LAST_PROGRESS": last_progress} if last_progress else {}
    if not settings.compress_payload and size_bytes(payload_json) <= LONGEST_VALUE_BYTES:
        return {"POP_PAYLOAD_TYPE": "envVar", "PAYLOAD": payload_json} | resumed
    packed = b64encode(zlib.compress(payload_json.encode())).decode()
    if len(packed) > MOST_SEGMENTS * SEGMENT_CHARACTERS:
        raise Unlaunchable(
            f"the payload is {len(packed)} bytes once compressed, and a POP handler's environment holds "
            f"{MOST_SEGMENTS * SEGMENT_CHARACTERS}"
        )
    segments = {
        f"POP_COMPRESSED_PAYLOAD_{index}": packed[start : start + SEGMENT_CHARACTERS]
        for index, start in enumerate(range(0, len(packed), SEGMENT_CHARACTERS))
    }
    return {"POP_PAYLOAD_TYPE": "compressedEnvVar"} | segments | resumed


def progress_of(pod: Pod) -> Progress | None:
    try:
        return msgspec.json.decode(pod.metadata.annotations.get(PROGRESS, ""), type=Progress, strict=False)
    except (msgspec.DecodeError, RecursionError):
        return None


def last_progress(pod: Pod, task: Task) -> str:
    """What the next attempt resumes from, if the handler left anything that a variable can hold."""
    if not progress_of(pod):
        return ""
    known = {"id": f"{task.progress_id}-{task.operation}", "agendaProgressId": task.progress_id}
    text = dump(load(pod.metadata.annotations[PROGRESS]) | known | {"operation": task.operation})
    return text if size_bytes(text) <= LONGEST_VALUE_BYTES else ""

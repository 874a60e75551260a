"""Reading what transcoders and users say about jobs."""

from shoal.domain.problems import Refusal, did_you_mean
from shoal.domain.settings import Limits
from shoal.domain.values import Json, load_untrusted
from shoal.messages.oarfish import JobEnded, JobState

LONGEST_JOB_ID = 256
LONGEST_ERROR = 2000

_FINAL_STATES: dict[str, JobState] = {
    "COMPLETED": "COMPLETED",
    "COMPLETE": "COMPLETED",
    "ERROR": "ERROR",
    "CANCELED": "CANCELED",
    "CANCELLED": "CANCELED",
}


def read_job_message(text: str, customer_ids: tuple[str, ...], limits: Limits) -> JobEnded | None:
    """Elastic Transcoder's or MediaConvert's. None if the job has not ended."""
    message = load_untrusted(text, limits, "Message")
    if type(message) is not dict:
        raise Refusal.of(400, "it must be the JSON of an object with jobId and state", "$.Message")
    job, path = message, "$.Message"
    if "jobId" not in message and type(message.get("detail")) is dict:
        job, path = message["detail"], "$.Message.detail"
    job_id, state = read_job_id(job.get("jobId"), f"{path}.jobId"), job.get("state", job.get("status"))
    if type(state) is not str or not state:
        raise Refusal.of(400, "the job's `state` (or `status`) is needed, as text", path)
    final = _FINAL_STATES.get(state.upper())
    if final is None:
        return None
    return JobEnded(job_id, final, customer_ids, text, "" if final == "COMPLETED" else _error_of(job))


def read_job_id(value: Json, path: str) -> str:
    job_id = str(value) if type(value) is int else value
    if type(job_id) is not str or not 0 < len(job_id) <= LONGEST_JOB_ID or not job_id.isprintable():
        raise Refusal.of(400, f"a job id is needed: text of 1 to {LONGEST_JOB_ID} printable characters", path)
    return job_id


def read_final_state(text: str) -> JobState:
    if state := _FINAL_STATES.get(text.upper()):
        return state
    problem = f"the status {text[:50]!r} can never come: only COMPLETED, ERROR and CANCELED are kept"
    raise Refusal.of(400, problem + did_you_mean(text, _FINAL_STATES))


def _error_of(job: dict[str, Json]) -> str:
    text, code = str(job.get("errorMessage") or job.get("messageDetails") or ""), job.get("errorCode")
    if code is not None and not text.startswith(str(code)):
        text = f"{text} (error code {code})".lstrip()
    return text[:LONGEST_ERROR]

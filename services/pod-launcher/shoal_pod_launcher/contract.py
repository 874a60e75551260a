"""What a handler is told, and what its exit means, whichever back end runs it."""

import hashlib
import signal
from collections.abc import Mapping

import msgspec

from shoal.config.launcher import HandlerConfig
from shoal.messages.runners import Retry, ServedType, Task


def variables(task: Task, payload_file: str, workspace: str) -> dict[str, str]:
    return {
        "SHOAL_PAYLOAD_FILE": payload_file,
        "SHOAL_WORKSPACE": workspace,
        "SHOAL_ATTEMPT": str(task.attempt),
        "SHOAL_IDEMPOTENCY_KEY": task.idempotency_key,
        "SHOAL_AGENDA_ID": task.agenda_id,
        "SHOAL_OPERATION": task.operation,
        "SHOAL_PROFILE": task.extras.profile if task.extras else "",
        "TRACEPARENT": task.extras.traceparent if task.extras else "",
    }


def exit_failure(code: int, handler: HandlerConfig) -> tuple[str, Retry]:
    """A negative code is the signal that killed it."""
    if code < 0:
        return f"the handler was killed by signal {-code} ({signal.strsignal(-code)})", "counted"
    return f"the handler exited with code {code}", "never" if code in handler.no_retry_exit_codes else "counted"


def served_types(handlers: Mapping[str, HandlerConfig]) -> list[ServedType]:
    """A type's version follows whatever can change its results, but not its size or its place."""

    def version(handler: HandlerConfig) -> str:
        identity = handler.image, handler.command, handler.arguments, handler.environment
        return hashlib.sha256(msgspec.json.encode(identity, order="sorted")).hexdigest()[:16]

    return [ServedType(name, version(handler)) for name, handler in handlers.items()]

"""One attempt at an `http` operation."""

import asyncio
import time

from shoal.config import Config
from shoal.guarded_http import CallFailed, CallRefused, GuardedClient
from shoal.kafka.runners import Runner
from shoal.messages.runners import AttemptStarted, AttemptSucceeded, AttemptWaiting, Outcome, Task
from shoal.named_secrets import SecretStore, SecretUnavailable, withhold
from shoal_pod_launcher.http.call import is_passing, output_json, read_call, reply_text
from shoal_pod_launcher.transcript import Transcript

LONGEST_RETRY_AFTER_SECONDS = 60
"""The wait holds a slot. Longer ones are for the operation's `retryDelaySeconds`."""


class Caller:
    def __init__(self, config: Config, runner: Runner, secrets: SecretStore) -> None:
        self._config, self._runner, self._secrets = config, runner, secrets
        self._client = GuardedClient(config.webhooks.allow)

    async def attempt(self, task: Task) -> Outcome:
        transcript, limits = Transcript(self._runner, task, self._config), self._config.limits
        try:
            payload_json, secrets = self._secrets.fill(task)
            transcript.hide(secrets)
            call = read_call(payload_json, task.idempotency_key)
            await self._heed_retry_after(task)
            self._runner.report(task, AttemptStarted(task.attempt_id))
            reply = await self._client.request(
                call.method,
                call.url,
                headers=call.headers,
                body=call.body,
                timeout_seconds=call.timeout_seconds,
                maximum_reply_bytes=limits.payload_bytes,
            )
            if 200 <= reply.status < 300 or reply.status in call.accept_statuses:
                return AttemptSucceeded(task.attempt_id, withhold(output_json(reply, limits), secrets))
        except (CallFailed, SecretUnavailable) as error:
            return transcript.failed(str(error), "never" if isinstance(error, CallRefused) else "counted")
        transcript.log(reply_text(reply).encode().split(b"\n", 100)[:100] if reply.body else [])
        redirect = "; redirects are not followed" if 300 <= reply.status < 400 else ""
        answer = f"{call.url.host} answered {reply.status}{redirect}"
        if is_passing(reply.status):
            now = time.time()
            not_before = now + min(reply.retry_after_seconds(now), LONGEST_RETRY_AFTER_SECONDS)
            return transcript.failed(answer, "counted", carry=str(not_before))
        return transcript.failed(answer, "never")

    async def _heed_retry_after(self, task: Task) -> None:
        wait_seconds = float(task.extras.carry) - time.time() if task.extras and task.extras.carry else 0
        if wait_seconds > 0:
            self._runner.report(task, AttemptWaiting(task.attempt_id, "the server asked for a pause (Retry-After)"))
            await asyncio.sleep(min(wait_seconds, LONGEST_RETRY_AFTER_SECONDS))

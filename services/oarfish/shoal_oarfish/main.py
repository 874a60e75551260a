"""Oarfish: job statuses in, webhooks out."""

from functools import partial

from shoal.config import Config
from shoal.guarded_http import GuardedClient
from shoal.kafka.catalog import CatalogMirror
from shoal.kafka.host import Host
from shoal.kafka.runners import Runners
from shoal.messages.oarfish import ConfigureOarfish
from shoal.service import Service
from shoal.telemetry.metrics import gauges
from shoal.web import serve_http
from shoal_oarfish.awaiting import JobAwaiter
from shoal_oarfish.core import Oarfish
from shoal_oarfish.courier import Courier
from shoal_oarfish.inbox import Inbox
from shoal_oarfish.intake import Intake
from shoal_oarfish.routes import create_app
from shoal_oarfish.signing import Signer
from shoal_oarfish.sns import Sns


async def main(service: Service) -> None:
    config, cluster, outbox = service.config, service.cluster, service.outbox
    signer, client = Signer(config.webhooks.secrets, config.token), GuardedClient(config.webhooks.allow)

    courier = Courier(config.webhooks, client, signer, outbox)
    host = Host(config, cluster, Oarfish, [_settings(config)], courier)
    service.host(host)
    service.details["webhooks"] = courier.load
    gauges("shoal_webhooks", "POSTs under way, or behind others to their receiver", "state", courier.load)

    runners = Runners(cluster, outbox, "oarfish", config.limits)
    awaiter = JobAwaiter(cluster, runners)
    mirror, inbox = CatalogMirror(cluster, config.token), Inbox(cluster, outbox)
    service.spawn(runners.run())
    service.spawn(mirror.run())
    service.spawn(inbox.answers.run(await inbox.answers.ends()))
    await mirror.loaded.wait()

    # SNS itself waits 15 seconds for us, and a confirmation takes two requests.
    sns = Sns(partial(client.request, "GET", timeout_seconds=6, maximum_reply_bytes=64 << 10))
    app = create_app(mirror, Intake(config, sns, inbox), inbox, client.guard, signer)
    async with serve_http(service, app, config.oarfish.port):
        service.started()
        await service.stopping.wait()
    runners.remove(awaiter.runner)
    await courier.close(host.partitions)
    await client.close()


def _settings(config: Config) -> ConfigureOarfish:
    return ConfigureOarfish(
        keep_ms=round(config.oarfish.keep_seconds * 1000),
        first_retry_ms=round(config.webhooks.first_retry_seconds * 1000),
        longest_retry_ms=round(config.webhooks.longest_retry_seconds * 1000),
        give_up_after_ms=round(config.webhooks.give_up_after_seconds * 1000),
        triggers_per_job=config.oarfish.triggers_per_job,
    )

"""What metrics cost: the CPU time of all counting and scraping, as a share of the services' under full load.

Counting cannot be switched off, and two runs differ by more than it costs. So each kind of count is timed alone, and
multiplied by how often the metrics say that it happened.
"""

import time
import timeit

import httpx
from prometheus_client.parser import text_string_to_metric_families

from shoal.local.services import SERVICES
from shoal.messages.runners import AttemptSucceeded, Task
from shoal.telemetry.attempts import AttemptRecords, end_of
from shoal.telemetry.inbox import count_batch
from shoal_agenda_api.metrics import count_request
from shoal_agenda_api.routes import ROUTES
from tests.bench.figures import report, sized
from tests.bench.shoal_engine import running_shoal
from tests.bench.usage import Usage
from tests.bench.workloads import MANY, check, crowd

LOAD_SECONDS, SCRAPES, CALLS = sized((10, 30, 100_000), (1, 2, 1000))
SCRAPE_EVERY_SECONDS = 15


def seconds_for_each_count() -> dict[str, float]:
    """By the sample that says how many there were."""
    records, outcome = AttemptRecords("runner"), AttemptSucceeded("a")
    task = Task("a", 0, "inc", "{}", "bench", "agenda", "progress", "op", 0, 1, "key")
    counts = {
        "shoal_attempts_total": lambda: records.end(records.begin(task), end_of(outcome)),
        "shoal_inbox_delay_seconds_count": lambda: count_batch(10, 0),
        "shoal_http_request_seconds_count": lambda: count_request(ROUTES[0], 201, True, time.perf_counter()),
    }
    return {name: timeit.timeit(count, number=CALLS) / CALLS for name, count in counts.items()}


async def main() -> None:
    async with running_shoal("tests.bench.adders:worker") as shoal:
        pids = {service: shoal.pids[service] for service in SERVICES}
        client = httpx.Client(trust_env=False)

        def scrape() -> list[str]:
            return [client.get(f"{url}/metrics").text for url in shoal.system.connection["health"].values()]

        with Usage(pids) as loaded:
            operations, seconds = await crowd(shoal.chain, MANY, LOAD_SECONDS)
        with Usage(pids) as scraping:
            for _ in range(SCRAPES):
                texts = scrape()
    samples = [each for text in texts for family in text_string_to_metric_families(text) for each in family.samples]
    check(sum(each.value for each in samples if each.labels.get("end") == "succeeded"), operations)

    costs = seconds_for_each_count()
    counting = sum(each.value * costs.get(each.name, 0) for each in samples)
    one_scrape = sum(scraping.cpu_seconds.values()) / SCRAPES
    report("counting, for each operation", counting * 1e6 / operations, "µs")
    report("one scrape of all five services", one_scrape * 1000, "ms")
    share = (counting + one_scrape * seconds / SCRAPE_EVERY_SECONDS) / sum(loaded.cpu_seconds.values())
    report(f"metrics' share of the CPU time, scraped every {SCRAPE_EVERY_SECONDS} s", 100 * share, "%", at_most=3)

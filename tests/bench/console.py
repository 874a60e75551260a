"""The console with 100,000 agendas stored and with a 10,000-operation one."""

import time

from shoal.messages.commands import SubmitAgenda
from shoal.messages.topics import COMMANDS
from tests.bench.figures import report, sized
from tests.support.browser import running_browser
from tests.support.kafka import write_messages
from tests.support.system import Up
from tests.support.waiting import eventually

STORED, OPERATIONS, RUNS = sized((100_000, 10_000, 5), (500, 1200, 1))
BATCH = 500
ONE = '{"customerId": "c%d", "title": "clip %d", "operations": [{"name": "a", "type": "residentSample"}]}'

# Resolves to the epoch milliseconds of the first frame that has this element with this text.
SHOWN = """([selector, text]) => new Promise((resolve) => {
  const look = () => [...document.querySelectorAll(selector)].some((each) => each.textContent.includes(text))
    ? resolve(Date.now()) : requestAnimationFrame(look);
  look();
})"""


def count(system):
    return system.http.get("/agenda?byCount=true&state=succeeded").json()["count"]


def store(system):
    by_partition = {}
    for number in range(STORED):
        command = SubmitAgenda(f"a{number}", ONE % (number % 20, number))
        by_partition.setdefault(system.cluster.partition_of(command.agenda_id), []).append(command)
    for partition, commands in by_partition.items():
        for first in range(0, len(commands), BATCH):
            write_messages(system.cluster, COMMANDS, *commands[first : first + BATCH], partition=partition)
    eventually(lambda: count(system) == STORED, timeout=600, every=1)


def submit(system, agenda_id, operations, wait=0):
    agenda = {"id": agenda_id, "customerId": "bench", "operations": operations}
    system.http.post(f"/agenda?wait={wait}", json=agenda).raise_for_status()


def opening_ms(browser, system, place, selector, text):
    """From asking for the page, with nothing cached, until it shows this."""
    page = browser.new_page()
    page.add_init_script(f"localStorage.setItem('shoal.token', '{system.token}')")
    began = time.time()
    page.goto(f"{system.connection['api']}/#/{place}", wait_until="commit")
    shown_ms = page.evaluate(SHOWN, [selector, text])
    page.close()
    return shown_ms - began * 1000


def change_ms(page, selector, text, change):
    """From sending a command until its effect is on the screen."""
    page.evaluate(f"(wanted) => {{ window.shown = ({SHOWN})(wanted) }}", [selector, text])
    began = time.time()
    change()
    return page.evaluate("window.shown") - began * 1000


def changes_ms(browser, system, place, selector, agenda_id):
    page = browser.new_page()
    page.goto(f"{system.connection['api']}/#token={system.token}")
    page.wait_for_selector(".shell")
    page.goto(f"{system.connection['api']}/#/{place}")
    page.evaluate(SHOWN, [selector, "Running"])
    taken = []
    for verb, text in [("pause", "Paused"), ("resume", "Running")] * RUNS:
        page.wait_for_timeout(700)
        command = f"/agenda/{agenda_id}/{verb}"
        taken.append(change_ms(page, selector, text, lambda path=command: system.http.post(path).raise_for_status()))
    page.close()
    return taken


def measure(system):
    store(system)
    plain = [{"name": f"op{number}", "type": "residentSample"} for number in range(OPERATIONS)]
    gate = {"name": "gate", "type": "approval"}
    submit(system, "fan", plain, wait=120)
    submit(system, "held", [*plain, gate])
    submit(system, "small", [gate])
    pages = {
        f"the list of {STORED:,} agendas": ("agendas", "tbody tr", "small"),
        "a search of them": (f"agendas?search=clip+{STORED - 1}", "tbody tr", f"clip {STORED - 1}"),
        f"the graph of {OPERATIONS:,} operations": ("agendas/fan", ".node", f"of {OPERATIONS:,} done"),
        "their timeline": ("agendas/fan?view=timeline", ".line", "op0"),
    }
    with running_browser() as browser:
        for name, where in pages.items():
            taken = [opening_ms(browser, system, *where) for _ in range(RUNS)]
            report(f"{name}: usable after", taken, "ms", at_most=1000)
        whole = ("agendas/fan", ".node", f"{OPERATIONS:,} of {OPERATIONS:,} done")
        report("that graph: all read after", [opening_ms(browser, system, *whole) for _ in range(RUNS)], "ms")
        for name, where in {
            "the list": ("agendas", "tbody tr:first-child .badge", "small"),
            "an agenda": ("agendas/small", ".titled .badge", "small"),
            f"an agenda of {OPERATIONS:,}": ("agendas/held", ".titled .badge", "held"),
        }.items():
            report(f"a change shows in {name} after", changes_ms(browser, system, *where), "ms", at_most=250)


def main() -> None:
    with Up() as system:
        measure(system)

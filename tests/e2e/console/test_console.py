import json
import re
from urllib.parse import quote

import pytest
from playwright.sync_api import expect

from shoal.messages.commands import SubmitAgenda
from shoal.messages.topics import COMMANDS
from tests.e2e.console.conftest import MARKUP
from tests.support.kafka import write_messages
from tests.support.receiver import Receiver
from tests.support.waiting import eventually

# It fails until the agenda's workspace shows that it has run before.
SECOND_TIME = 'echo "$1"; [ -e "$SHOAL_WORKSPACE/ran" ] || { touch "$SHOAL_WORKSPACE/ran"; exit 3; }'


def operation(name, kind="residentSample", payload=None, **params):
    return {"name": name, "type": kind, "payload": payload or {}, "params": params}


def submit(shoal, customer, title, *operations, **params):
    agenda = {"customerId": customer, "title": title, "operations": operations, "params": params}
    return shoal.http.post("/agenda", json=agenda).raise_for_status().json()["all"][0]["progressId"]


def press(scope, name):
    scope.get_by_role("button", name=name, exact=True).click()


def confirm(page, name):
    press(page.get_by_role("dialog"), name)
    expect(page.get_by_role("dialog")).to_have_count(0)


def state(page):
    return page.locator(".titled .badge")


def node(page, name):
    return page.locator(f".node[data-name={json.dumps(name, ensure_ascii=False)}]")


def rows(page):
    return page.locator("tbody tr")


def test_from_signing_in_to_a_replayed_delivery(start_shoal, visit):
    system = start_shoal(
        {
            "handlers": {"flaky": {"command": ["sh", "-c", SECOND_TIME, "sh", MARKUP]}},
            "webhooks": {"allow": ["127.0.0.0/8"], "first_retry_seconds": 0.1, "give_up_after_seconds": 0.1},
        },
        ["agenda-api", "scheduler", "pod-launcher", "oarfish"],
    )
    page = visit(system.token, system=system)
    expect(page.get_by_text("No agendas yet")).to_be_visible()
    assert "token" not in page.url

    first, second = "<b>first", "<i>second"
    with Receiver() as receiver:
        receiver.answers["/done"] = 500
        agenda = {
            "id": f"{MARKUP}/?#",
            "customerId": MARKUP,
            "title": MARKUP,
            "params": {"callbackUrl": f"{receiver.url}/done", "maximumAttempts": 1},
            "operations": [
                operation(first, payload={"resultPayload": {MARKUP: 12345678901234567890}}),
                operation(second, "flaky", {"password": "hunter2hunter2"}, dependsOn=[first]),
            ],
        }
        page.get_by_role("link", name="Submit an agenda").click()
        page.get_by_label("Agenda as JSON").fill(json.dumps(agenda, indent=2))
        expect(node(page, second)).to_be_visible()
        press(page, "Submit")

        expect(state(page)).to_have_text("Failed")
        expect(page.get_by_role("heading", level=1)).to_have_text(MARKUP)
        node(page, first).click()
        expect(page.get_by_label("Operation")).to_contain_text(f"{json.dumps(MARKUP)}: 12345678901234567890")
        node(page, second).click()
        expect(page.get_by_role("log")).to_contain_text(MARKUP)
        expect(page.get_by_label("Operation")).to_contain_text(re.compile(r'code 3.*"password": "\*\*\*"', re.DOTALL))

        press(page, "Rerun from here")
        confirm(page, "Rerun")
        expect(state(page)).to_have_text("Succeeded")
        expect(page.get_by_role("log").get_by_text(MARKUP)).to_have_count(2)

        page.get_by_role("main").get_by_role("link", name="Deliveries").click()
        expect(rows(page).locator(".badge")).to_have_text(["Failed", "Failed"])
        receiver.answers["/done"] = 200
        press(rows(page).first, "Replay")
        expect(rows(page).locator(".badge")).to_have_text(["Delivered", "Failed"])
        assert receiver.calls[-1].json["type"] == "agenda.succeeded"
        rows(page).first.get_by_role("link").click()
        expect(rows(page).first).to_contain_text("HTTP 200")

    page.get_by_role("link", name="Health").click()
    expect(page.locator(".holdups")).to_have_text(re.compile("^hatchery has no ready replica"))
    system.kill("agenda-api")
    expect(page.get_by_role("alert")).to_contain_text("The API cannot be reached")
    system.start("agenda-api")
    expect(page.get_by_role("alert")).to_have_count(0)


def test_a_shared_link_survives_signing_in_and_a_revoked_token_signs_out(shoal, visit, customer):
    made = shoal.new_token(customer)
    page = visit(None)
    page.goto(f"{page.url}#/agendas/{submit(shoal, customer, MARKUP, operation('a'))}?view=timeline")
    page.get_by_label("Token").fill("wrong ✗")
    press(page, "Sign in")
    expect(page.get_by_role("alert")).to_contain_text("The token is unknown")
    page.get_by_label("Token").fill(made["token"])
    press(page, "Sign in")
    expect(page.locator(".line")).to_have_count(1)

    shoal.http.delete(f"/token/{made['id']}").raise_for_status()
    expect(page.get_by_role("alert")).to_contain_text("revoked")
    expect(page.get_by_label("Token")).to_be_visible()


def test_a_customer_sees_only_their_own_and_a_reader_has_no_buttons(shoal, visit, customer, grant):
    submit(shoal, customer, "mine", operation("a"))
    theirs = submit(shoal, f"not {customer}", "theirs", operation("a"))
    page = visit(grant(readOnly=True))
    expect(rows(page)).to_have_text([re.compile("^mine")])
    expect(page.get_by_role("link", name="All")).to_have_text("All1")
    expect(page.get_by_role("link", name="Health")).to_have_count(0)
    page.get_by_role("link", name="mine").click()
    expect(state(page)).to_have_text("Succeeded")
    expect(page.locator(".heading .button")).to_have_count(0)
    page.goto(f"{shoal.connection['api']}/#/agendas/{theirs}")
    expect(page.get_by_role("alert")).to_contain_text("There is no agenda")


def test_the_list_says_what_is_stuck_and_cancels_and_reruns_in_bulk(shoal, visit, customer, grant):
    page = visit(grant())
    expect(page.get_by_text("No agendas yet")).to_be_visible()
    submit(shoal, customer, "fine", operation("a"))
    for number in (1, 2):
        submit(shoal, customer, f"{MARKUP} {number}", operation("<u>a", "<unserved>"))
    expect(rows(page)).to_have_count(3)
    expect(page.get_by_label("Held up")).to_contain_text(re.compile("2 agendas.*nothing serves type '<unserved>'"))

    page.keyboard.press("/")
    page.keyboard.type("<IMG")
    expect(rows(page)).to_have_count(2)
    page.reload()
    expect(page.get_by_label("Search")).to_have_value("<IMG")
    expect(rows(page)).to_have_count(2)
    for key in "jxjx":
        page.keyboard.press(key)
    press(page, "Cancel 2 agendas")
    confirm(page, "Cancel")
    expect(rows(page).locator(".badge")).to_have_text(["Cancelled", "Cancelled"])
    expect(page.get_by_label("Held up")).to_have_count(0)

    rows(page).first.get_by_label("Select").check()
    press(page, "Rerun 1 agenda")
    confirm(page, "Rerun")
    page.get_by_role("link", name="Cancelled").click()
    expect(rows(page)).to_have_text([re.compile(re.escape(f"{MARKUP} 1"))])
    page.get_by_label("Added").select_option("Last hour")
    page.get_by_role("link", name="Waiting").click()
    rows(page).get_by_role("link", name=f"{MARKUP} 2").click()
    press(page, "Cancel")
    confirm(page, "Cancel agenda")
    expect(state(page)).to_have_text("Cancelled")


def test_an_agenda_is_opened_paused_approved_and_timed(shoal, visit, customer, grant):
    progress_id = submit(
        shoal,
        customer,
        MARKUP,
        operation("each", "logMessages", {"logMessages": [f"{MARKUP} @<item>"]}, forEach=["x", "y", "z"]),
        operation("ask", "approval", {"about": MARKUP}, dependsOn="each"),
        operation("aside"),
        operation("last", dependsOn="ask,aside"),
    )
    page = visit(grant(), f"agendas/{progress_id}")
    expect(node(page, "each")).to_contain_text("3 of 3 done")
    press(page, "Open each")
    page.get_by_title("each[1]: succeeded").click()
    expect(page.get_by_role("log").locator("span")).to_have_text([f"{MARKUP} y"])
    node(page, "last").click()
    expect(page.get_by_label("Operation")).to_contain_text("Waiting for ask")

    press(page, "Pause")
    expect(state(page)).to_have_text("Paused")
    press(page, "Resume")
    expect(state(page)).to_have_text("Running")
    press(page, "Approve")
    page.get_by_label("Its output").fill('{"by": ')
    press(page.get_by_role("dialog"), "Approve")
    expect(page.get_by_role("dialog")).to_contain_text("not JSON")
    page.get_by_label("Its output").fill('{"by": "Ada"}')
    confirm(page, "Approve")
    expect(state(page)).to_have_text("Succeeded")

    page.get_by_role("link", name="Timeline").click()
    expect(page.locator(".line")).to_have_count(7)
    expect(page.locator(".is-critical .label")).to_have_text(["each", re.compile(r"each\[\d\]"), "ask", "last"])
    page.get_by_title("ask, on the critical path").click()
    expect(page.get_by_label("Operation")).to_contain_text('"by": "Ada"')


def test_a_large_agenda_is_read_whole_but_drawn_only_in_part(shoal, visit, customer, grant):
    chain = [operation(f"link{n}", dependsOn=f"link{n - 1}" if n else []) for n in range(600)]
    crowd = [operation(f"peer{n}", dependsOn="link0") for n in range(600)]
    page = visit(grant(), f"agendas/{submit(shoal, customer, 'large', *chain, *crowd)}")
    expect(node(page, "peer0…")).to_contain_text("600 of 600 done")
    assert page.locator(".node").count() < 50
    page.locator(".graph").evaluate("graph => graph.scrollTo(graph.scrollWidth, 0)")
    expect(node(page, "link599")).to_have_attribute("data-tone", "succeeded")
    page.get_by_role("link", name="Timeline").click()
    page.locator(".rows").evaluate("rows => rows.scrollTo(0, rows.scrollHeight)")
    expect(page.locator(".line").last).to_contain_text("peer599")
    assert page.locator(".line").count() < 100


@pytest.mark.parametrize(
    ("text", "line", "says"),
    [
        ('{"customerId": "é€€€€€€€€€",\n"operations": [\n}\n\n\n', "}", "not JSON"),
        (
            '{"customerId": "a", "operations": [\n{"name": "a", "type": "echo", "payload": {"x": [1,\n'
            '{"odd key":\n"@<nobody.out>"\n}]}}]}',
            '"@<nobody.out>"',
            "nobody",
        ),
        (
            '{"customerId": "a", "operations": [\n{"name": "a", "type": "b"},\n{"name": "c"}\n]}',
            '{"name": "c"}',
            "type",
        ),
    ],
    ids=["syntax", "a deep reference", "a missing field"],
)
def test_the_editor_marks_the_line_of_a_problem(visit, grant, text, line, says):
    page = visit(grant(), "submit")
    expect(page.get_by_text("Valid", exact=True)).to_be_visible()
    page.get_by_label("Agenda as JSON").fill(text)
    expect(page.locator(".row[data-tone=failed] > span")).to_have_text(line)
    expect(page.get_by_label("Problems")).to_contain_text(says)


def test_a_copy_is_a_new_agenda_with_the_same_numbers(shoal, visit, customer, grant):
    original = submit(shoal, customer, MARKUP, operation("a", payload={"resultPayload": {"n": 2**64 + 1}}))
    page = visit(grant(), f"agendas/{original}")
    page.get_by_role("link", name="Edit a copy").click()
    page.get_by_label("Agenda as JSON").press("Control+Enter")
    expect(state(page)).to_have_text("Succeeded")
    assert original not in page.url
    node(page, "a").click()
    expect(page.get_by_label("Operation").locator("pre").last).to_contain_text(str(2**64 + 1))


def test_templates_and_schedules_are_made_run_and_removed(shoal, visit, customer, grant):
    page = visit(grant(), "templates")
    press(page, "New template")
    template = json.loads(page.get_by_label("As JSON").input_value()) | {"id": customer, "title": MARKUP}
    page.get_by_label("As JSON").fill(json.dumps(template))
    confirm(page, "Save")
    press(rows(page).filter(has_text=MARKUP), "Run")
    page.get_by_label("Input").fill(json.dumps({"name": MARKUP}))
    confirm(page, "Run")
    expect(page.get_by_role("log")).to_contain_text(f"Hello, {MARKUP}")

    page.keyboard.type("gc")
    press(page, "New schedule")
    schedule = json.loads(page.get_by_label("As JSON").input_value()) | {"id": customer, "agendaTemplateId": customer}
    page.get_by_label("As JSON").fill(json.dumps(schedule))
    confirm(page, "Save")
    press(page, "Backfill")
    page.get_by_label("From").fill("2024-03-01T00:00")
    page.get_by_label("Until").fill("2024-03-03T00:00")
    confirm(page, "Backfill")
    expect(page.get_by_text("Backfilled 2 firings")).to_be_visible()
    press(page, "Pause")
    expect(rows(page).locator(".badge")).to_have_text("Paused")
    press(page, "Edit")
    assert json.loads(page.get_by_label("As JSON").input_value()).items() >= {"paused": True, "id": customer}.items()
    confirm(page, "Save")
    press(page, "Delete")
    confirm(page, "Delete")
    expect(page.get_by_text("No schedules yet")).to_be_visible()


def test_the_operators_pages_show_the_system_and_fit_a_phone(shoal, visit, customer):
    kind = f"<u>{customer[3:11]}"
    shoal.http.put(f"/limit/{quote(kind)}", json={"maximumRunning": 1}).raise_for_status()
    stuck = submit(shoal, customer, MARKUP, operation("each", kind, forEach=[1, 2, 3]))
    submit(shoal, customer, MARKUP, operation("tell", "streamPublish", {"stream": f"s{kind[3:]}", "data": MARKUP}))
    write_messages(shoal.cluster, COMMANDS, SubmitAgenda(customer, "{"))

    page = visit(shoal.token, "queues", viewport={"width": 375, "height": 700}, color_scheme="dark")
    limit = page.locator(".stage").filter(has_text=kind)
    expect(limit).to_contain_text(re.compile(f"2 waiting.*1 of 1 slots.*{re.escape(customer)}"))
    expect(page.get_by_label("Waiting for a runner")).to_contain_text(kind)
    expected = {
        "queues": "Limits",
        "workers": "echo",
        "streams": f"s{kind[3:]}",
        "deadletters": "not JSON",
        "health": "scheduler",
        f"agendas?customer={quote(customer)}": MARKUP,
        f"agendas/{stuck}?operation=each[2]": "Input",
        f"agendas/{stuck}?view=definition": "forEach",
        "submit": "Preview",
        "nowhere": "no such page",
    }
    for place, text in expected.items():
        page.goto(f"{shoal.connection['api']}/#/{place}")
        expect(page.get_by_role("main")).to_contain_text(text)
        assert page.evaluate("document.documentElement.scrollWidth") <= 375, place

    dark = page.evaluate("getComputedStyle(document.body).backgroundColor")
    press(page, "Switch between light and dark")
    page.reload()
    expect(page.locator("body")).not_to_have_css("background-color", dark)
    shoal.http.post(f"/agenda/{stuck}/cancel").raise_for_status()
    shoal.http.delete(f"/limit/{quote(kind)}").raise_for_status()


def test_the_browser_turns_no_text_into_markup_and_a_link_cannot_switch_the_account(shoal, visit, grant):
    page = visit(shoal.token, "agendas")
    assert "TrustedHTML" in page.evaluate(
        "() => { try { document.body.innerHTML = '<b>' } catch (e) { return `${e}` } }"
    )
    assert page.context.cookies() == []
    page.goto(f"{shoal.connection['api']}/#token={grant()}")
    confirm(page, "Go back")
    page.reload()
    expect(page.locator(".who")).to_have_text("Operator")


def test_files_carry_the_policy_and_another_sites_request_is_refused(shoal, customer):
    anyone = shoal.client("")
    for path in ("/", "/console/main.js"):
        policy = anyone.get(path).raise_for_status().headers["content-security-policy"]
        assert "default-src 'none'" in policy
        assert "unsafe" not in policy
    assert anyone.get("/console/%2e%2e/__init__.py").status_code == 404
    agenda = {"customerId": customer, "operations": [operation("a")]}
    assert shoal.http.post("/agenda", json=agenda, headers={"Sec-Fetch-Site": "cross-site"}).status_code == 403


def test_the_overview_is_held_until_the_callers_own_agendas_change(shoal, customer, grant):
    own = shoal.client(grant())
    digest = own.get("/overview").json()["digest"]
    submit(shoal, f"not {customer}", "theirs", operation("a"))
    assert own.get("/overview", params={"unlike": digest, "wait": 0.3}).json()["digest"] == digest
    failing = operation("a", "fail", maximumAttempts=1)
    submit(shoal, customer, "mine", failing, operation("b", dependsOn="a"))
    assert own.get("/overview", params={"unlike": digest, "wait": 60}).json()["digest"] != digest
    eventually(lambda: own.get("/overview").json()["counts"] == {"failed": 1})
    assert own.get("/overview").json()["holdups"] == []

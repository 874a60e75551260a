"""Short ways to say what most of these tests say."""

SAMPLE = {"name": "only", "type": "residentSample", "payload": {"resultPayload": {"n": 1}}}
APPROVAL = {"name": "ask", "type": "approval"}


def agenda(customer_id, *operations, **fields):
    return {"customerId": customer_id, "operations": list(operations or [SAMPLE]), **fields}


def items(reply):
    assert reply.is_success and not reply.json()["error"], reply.text
    return reply.json()["all"]


def one(reply):
    (item,) = items(reply)
    return item


def problems(reply, status):
    """What is wrong, by JSON path."""
    assert (reply.status_code, reply.json()["error"]) == (status, True), reply.text
    return {problem["path"]: problem["text"] for problem in reply.json()["errorResponse"]["problems"]}


def client_for(shoal, *customer_ids, **grant):
    return shoal.client(shoal.new_token(*customer_ids, **grant)["token"])


def every_page(http, path, **query):
    found = []
    while True:
        found += items(reply := http.get(path, params=query))
        if not (cursor := reply.json().get("next")):
            return found
        query["cursor"] = cursor

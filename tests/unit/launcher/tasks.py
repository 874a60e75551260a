from shoal.messages.runners import Task, TaskExtras


def task(payload_json="{}", customer="acme", **extras):
    return Task("a-1", 0, "encode", payload_json, customer, "agenda", "p1", "op", 0, 1, "key", TaskExtras(**extras))

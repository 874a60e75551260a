"""Streams and subscriptions, mapped onto topics and consumer groups.

One replica owns each stream, with all its subscriptions. Since every message passes through it, it can give them one
order across partitions, and hand them to subscribers who keep up without reading them back.

| | |
|---|---|
| `records`, `progress`, `deliveries` | Pure: a message's bytes, what is acknowledged, what is delivered next |
| `broker`, `group` | Every call to Kafka |
| `stream`, `subscription`, `desk` | The owner |
| `router` | Takes a call from any replica to the owner |
| `schedules` | Turns messages into agendas |
"""

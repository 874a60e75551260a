"""The Kafka runtime.

| Need | Use |
|---|---|
| Topics, clients and routing | `cluster.Cluster` |
| Own state, as a `shoal.core.Core` | `host.Host` |
| Write from asyncio | `outbox.Outbox` |
| Read a topic, or a feed from its view onward | `reader.Reader`, `feed.FeedReader` |
| Know the catalog and its tokens | `catalog.CatalogMirror` |
| Send a command and await its answer | `requests.Requests` |
| Take tasks and report | `runners.Runners` |
"""

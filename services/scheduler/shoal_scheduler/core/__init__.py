"""The scheduler's decisions, as a pure function of one partition of the commands topic.

| Module | Decides |
|---|---|
| `agendas`, `reruns` | What becomes of a request about an agenda |
| `flow`, `resolving` | Which operation is next, and with what input |
| `sweeps` | What a failure, cancel or pause means for the other operations |
| `attempts`, `built_ins`, `generators`, `cache` | How one operation gets its result |
| `dispatch`, `queues` | Which runner gets which attempt |
| `leases`, `limits`, `shares` | Asking for slots, and handing them out |
| `catalog`, `schedules`, `usage` | What is shared between agendas |
| `book`, `telling` | How all this is stored and told |
"""

from shoal_scheduler.core.scheduler import Scheduler

__all__ = ["Scheduler"]

"""The `awaitJob` runner. It passes each attempt on to the job's partition, which reports on it, and keeps nothing.

If this replica goes, the scheduler offers its attempts to another, which passes them on again. So none can be lost
on the way, and the core has to expect repeats.
"""

from shoal.domain.problems import Refusal
from shoal.domain.values import load
from shoal.kafka.cluster import Cluster
from shoal.kafka.runners import Runners
from shoal.messages.oarfish import AwaitJob, StopAwaiting
from shoal.messages.runners import AttemptFailed, ServedType, StopAttempt, Task
from shoal.messages.topics import OARFISH_COMMANDS
from shoal_oarfish.jobs import read_job_id

WINDOW = 1_000_000_000


class JobAwaiter:
    def __init__(self, cluster: Cluster, runners: Runners) -> None:
        self._cluster, self._outbox = cluster, runners.outbox
        self.runner = runners.add("oarfish", [ServedType("awaitJob")], WINDOW)
        self.runner.executor = self

    def start(self, task: Task) -> None:
        payload = load(task.payload_json)
        try:
            job_id = read_job_id(payload.get("jobId") if type(payload) is dict else None, "payload.jobId")
        except Refusal as refusal:
            self.runner.finish(task, AttemptFailed(task.attempt_id, str(refusal), "never"))
            return
        wish = AwaitJob(job_id, task.customer_id, task.attempt_id, task.partition)
        self._outbox.send(OARFISH_COMMANDS, self._cluster.partition_of(job_id), wish)
        self.runner.forget(task)

    def stop(self, order: StopAttempt) -> None:
        for partition in range(self._cluster.partitions):
            self._outbox.send(OARFISH_COMMANDS, partition, StopAwaiting(order.attempt_id))

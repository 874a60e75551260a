"""What a notification costs, and what oarfish holds, with 1,000 triggers stored and with 1,000,000."""

from tests.bench.figures import report, sized
from tests.bench.usage import Usage
from tests.bench.webhooks import running_rig

FEW = 1000


async def microseconds_each(rig):
    """Triggers are added a few at a time, so that the number stored stays about the same."""
    rounds = sized(20, 1)
    with Usage({"oarfish": rig.shoal.connection["pids"]["oarfish"]}) as usage:
        for _ in range(rounds):
            await rig.rate(FEW)
    return usage.cpu_seconds["oarfish"] * 1e6 / (rounds * FEW), usage.peak_megabytes["oarfish"]


async def main():
    many = sized(1_000_000, 5000)
    async with running_rig() as rig:
        await rig.rate(sized(5000, 100))  # to warm up
        with_few, _ = await microseconds_each(rig)
        await rig.subscribed(many)
        await rig.rate(sized(10_000, 100))  # outlasts the checkpoint of the last of them
        with_many, megabytes = await microseconds_each(rig)
    report(f"oarfish's CPU to store and fire a trigger, among {FEW:,}", with_few, "µs")
    report(f"the same, among {many:,}", with_many, "µs")
    report("the ratio of the two", with_many / with_few, "times", at_most=1.2)
    report(f"oarfish's memory with {many:,} stored", megabytes, "MB", at_most=500)

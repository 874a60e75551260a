"""Two chained agents: one counts, and the other squares what it reads. See docs/streams.md."""

from shoal import Agent, Component

component = Component("arithmetic")


@component.agent("counter")
async def count(agent: Agent) -> None:
    for n in range(1, agent.json()["to"] + 1):
        await agent.publish({"n": n})


@component.agent("squarer")
async def square(agent: Agent) -> None:
    async with agent.subscribe(agent.inputs[0], ordered=True) as messages:
        async for message in messages:
            n = message.json()["n"]
            await agent.publish({"n": n, "square": n * n})
            message.ack()


if __name__ == "__main__":
    component.run()

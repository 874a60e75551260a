"""The hatchery's own commands and events."""

from shoal.messages.base import Answer, Message, Tick

COMMANDS: tuple[type[Message], ...] = (Tick,)
EVENTS: tuple[type[Message], ...] = (Answer,)

"""Oarfish's own commands and events."""

from shoal.messages.base import Answer, Message, Tick
from shoal.messages.runners import CallbackWanted

COMMANDS: tuple[type[Message], ...] = (Tick, CallbackWanted)
EVENTS: tuple[type[Message], ...] = (Answer,)

"""The settings last read from the inbox."""

from shoal.core import Context
from shoal.messages.oarfish import ConfigureOarfish


class Settings:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._saved = context.table("settings", ConfigureOarfish)
        self.current = self._saved.get("") or ConfigureOarfish()

    def replace(self, settings: ConfigureOarfish) -> None:
        self.current = settings
        self._saved.put("", settings)

    def expiry_ms(self) -> int:
        """Of something that is stored now."""
        return self._context.now_ms + self.current.keep_ms

from typing import dataclass_transform

from msgspec import Struct, field


class ConfigError(Exception):
    """The operator has something to change. Its text is one line that says what."""


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
class Section(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """One table of the config file."""

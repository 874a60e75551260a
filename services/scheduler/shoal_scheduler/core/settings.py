"""The settings in force, as the last `Configure` record gave them."""

from msgspec import Struct

from shoal.domain.settings import Limits, SchedulerSettings


class Settings(Struct, frozen=True):
    limits: Limits = Limits()
    scheduler: SchedulerSettings = SchedulerSettings()

from shoal.config.base import Section


class HatcheryConfig(Section):
    port: int = 8702

from shoal.config.base import Section


class OarfishConfig(Section):
    port: int = 8701


class WebhooksConfig(Section):
    allow: tuple[str, ...] = ()
    """Private ranges that webhooks and the `http` operation may reach."""

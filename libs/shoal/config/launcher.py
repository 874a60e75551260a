from shoal.config.base import Section


class HandlerConfig(Section):
    command: tuple[str, ...] = ()
    image: str = ""


class LauncherConfig(Section):
    pass

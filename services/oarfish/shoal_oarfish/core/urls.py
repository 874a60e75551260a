"""A receiver's URL as it may be shown."""

import re
from urllib.parse import unquote

from shoal.domain.secrets import MASK, is_secret_key

_USER = re.compile(r"(?<=//)[^/?#]*@")
_PARAMETER = re.compile(r"(?<=[?&#])([^=&#?]*)=[^&#]*")
_ALSO_SECRET = ("auth", "code", "key", "sig", "signature")


def shown_url(url: str) -> str:
    """Without the user and password, or the value of a parameter that looks secret."""
    if "@" in url:
        url = _USER.sub(f"{MASK}@", url)
    return _PARAMETER.sub(_shown_parameter, url) if "=" in url else url


def _shown_parameter(parameter: re.Match[str]) -> str:
    name = unquote(parameter[1]).lower()
    return f"{parameter[1]}={MASK}" if is_secret_key(name) or name.endswith(_ALSO_SECRET) else parameter[0]

"""An HTTP client for URLs that users choose. It reaches no private address unless the operator allows it.

The guard sits where a socket is opened, so it judges the very address that is connected to: a name that resolves
differently the second time, or an odd spelling of an address, gains nothing. Redirects are not followed.
"""

from shoal.guarded_http.calls import CallFailed, CallRefused, Reply, parse_url
from shoal.guarded_http.client import GuardedClient

__all__ = ["CallFailed", "CallRefused", "GuardedClient", "Reply", "parse_url"]

"""From a request to a route's function, and from what it gives to an envelope."""

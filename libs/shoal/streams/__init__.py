"""Publishing, subscribing and running agents, from Python."""

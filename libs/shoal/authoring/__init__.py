"""For those who write agendas: reading them from files, building them in Python, and drawing them."""

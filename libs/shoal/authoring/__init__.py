"""For those who write agendas: reading them from files, building them in Python, drawing them, and moving from POP."""

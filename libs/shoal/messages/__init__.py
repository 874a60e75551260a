"""Every message that travels on a topic. Commands ask, events tell.

`make generate` writes the Avro schemas from these classes, docstrings included. Times are epoch milliseconds, a field
that is not set holds its type's empty value, and a field named `…_json` holds JSON text.
"""

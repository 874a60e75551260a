import os

# gRPC's core would write its own notes, such as one for each closed connection, between the lines of the JSON log.
os.environ.setdefault("GRPC_VERBOSITY", "ERROR")

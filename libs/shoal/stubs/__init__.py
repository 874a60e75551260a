"""Written by `make generate` from protos/."""

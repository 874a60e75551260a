"""Records the public contracts as released: python -m tests.contract.record

What was recorded before stays binding, unless --forget is given.
"""

import argparse
import json
import shutil
import sys
from pathlib import Path

from tests.contract import avro, surfaces

RELEASED = Path(__file__).with_name("released")
PACKAGED = Path(__file__).parents[2] / "schemas" / "shoal_schemas"


def releases(name):
    """Oldest first."""
    files = sorted(RELEASED.glob(f"{name}.*.json"), key=lambda file: int(file.suffixes[0][1:]))
    return [json.loads(file.read_text()) for file in files]


def released_facts(name):
    file = RELEASED / f"{name}.txt"
    return set(file.read_text().splitlines()) if file.exists() else set()


def record():
    schemas = {name: avro.release_of(topic) for name, topic in avro.SCHEMAS.items()}
    facts = {name: read() for name, read in surfaces.SURFACES.items()}
    broken = [text for name, new in schemas.items() for old in releases(name) for text in avro.breaks(old, new)]
    if broken := broken + [text for name in facts for text in surfaces.breaks(released_facts(name), facts[name])]:
        sys.exit("\n".join(["nothing was recorded, since this would break clients:", *broken]))
    RELEASED.mkdir(exist_ok=True)
    for name, new in schemas.items():
        earlier = releases(name)
        if earlier and avro.header_of(earlier[-1]) == avro.header_of(new):
            continue
        if earlier:  # clients that were built against it still write it
            (PACKAGED / f"{name}.{len(earlier)}.avsc").write_text(earlier[-1]["schema"] + "\n")
        (RELEASED / f"{name}.{len(earlier) + 1}.json").write_text(json.dumps(new, indent=1) + "\n")
    for name, lines in facts.items():
        (RELEASED / f"{name}.txt").write_text("\n".join(sorted(lines)) + "\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--forget", action="store_true", help="drop all that was recorded before")
    if parser.parse_args().forget:
        shutil.rmtree(RELEASED, ignore_errors=True)
        for file in PACKAGED.glob("*.*.avsc"):
            file.unlink()
    record()

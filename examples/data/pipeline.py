"""Total a folder of sales files, all at once, on warm workers: `python pipeline.py [FOLDER]`."""

import json
import sys
from pathlib import Path

from shoal import Agenda, Client, ShoalError, item

folder = Path(sys.argv[1] if sys.argv[1:] else Path(__file__).parent / "sales").resolve()

agenda = Agenda("acme", title=f"Sales in {folder.name}")
files = agenda.add("findFiles", {"folder": str(folder)}, queue_timeout_seconds=60)
parts = agenda.add("totalFile", {"file": item}, for_each=files.out)
totals = agenda.add("mergeTotals", {"parts": parts.out})
agenda.add("logMessages", {"logMessages": totals.out["badRows"]}, when=totals.out["badRows"] != [])

try:
    print(json.dumps(Client().run(agenda)[totals.name], indent=2))
except ShoalError as error:
    sys.exit(f"error: {error}")

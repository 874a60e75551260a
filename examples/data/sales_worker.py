"""The data pipeline's operations. Start them from this folder with `shoal worker sales_worker:worker`."""

import csv
from collections import Counter
from pathlib import Path

from shoal import Worker

worker = Worker()


@worker.operation("findFiles")
def find_files(payload):
    return sorted(map(str, Path(payload["folder"]).glob("*.csv")))


@worker.operation("totalFile")
def total_file(payload):
    cents, bad_rows = Counter(), []
    with open(payload["file"], newline="", encoding="utf-8-sig") as file:
        rows = csv.DictReader(file)
        for row in rows:
            try:
                cents[row["product"]] += int(row["quantity"]) * int(row["cents"])
            except (TypeError, ValueError):
                bad_rows.append(f"{Path(payload['file']).name}, line {rows.line_num}, is not a sale")
    return {"cents": dict(cents), "badRows": bad_rows}


@worker.operation("mergeTotals")
async def merge_totals(payload):
    cents = Counter()
    for part in payload["parts"]:
        cents.update(part["cents"])
    return {"cents": dict(cents), "badRows": [row for part in payload["parts"] for row in part["badRows"]]}

import json

import pytest

from shoal.domain.catalog import Catalog
from shoal.domain.catalog_rules import checked_entry
from shoal.domain.problems import Refusal
from shoal.domain.secrets import shown
from shoal.domain.settings import Limits
from shoal.messages.commands import PutCatalogEntry


def test_an_entry_that_is_read_edited_and_sent_back_keeps_its_secrets():
    catalog = Catalog()

    def put(entry):
        text = checked_entry(catalog, PutCatalogEntry("agendatemplate", "t", json.dumps(entry)), Limits(), 1)
        catalog.apply("agendatemplate", "t", text)
        return json.loads(text)

    operations = [{"name": name, "payload": {"password": f"secret of {name}"}} for name in "abc"]
    edited = shown(put({"agenda": {"operations": operations}}))
    edited["agenda"]["operations"].reverse()
    edited["agenda"]["operations"][1]["payload"]["password"] = "new"
    kept = [each["payload"]["password"] for each in put(edited)["agenda"]["operations"]]
    assert kept == ["secret of c", "new", "secret of a"]


@pytest.mark.parametrize(
    ("kind", "field", "choices"),
    [
        ("limit", "schedulingAlgorithm", "FairShare, RoundRobin, FirstInFirstOut"),
        ("insight", "schedulingAlgorithm", "FairShare, RoundRobin, FirstInFirstOut"),
        ("schedule", "overlap", "allow, skip"),
    ],
)
def test_an_unknown_choice_lists_the_known_ones(kind, field, choices):
    with pytest.raises(Refusal, match=rf"^\$\.{field}: .*'Fifo'; use one of: {choices}$"):
        checked_entry(Catalog(), PutCatalogEntry(kind, "work", json.dumps({field: "Fifo"})), Limits(), 1)

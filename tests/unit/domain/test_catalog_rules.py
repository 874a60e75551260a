import json

from shoal.domain.catalog import Catalog
from shoal.domain.catalog_rules import checked_entry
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

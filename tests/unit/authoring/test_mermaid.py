from shoal import Agenda
from shoal.authoring.mermaid import flowchart
from shoal.domain.agenda import parse_agenda
from shoal.domain.settings import Limits


def test_groups_fan_outs_and_clean_ups_are_drawn_and_names_stay_text():
    agenda = Agenda("acme")
    probe = agenda.add("probe")
    rendition = agenda.group("rendition", for_each=probe.out["heights"])
    rendition.add("stitch", rendition.add("encode", for_each=[1, 2]).out, when=probe.out["key"] == "hunter2")
    agenda.add("tidy", name='"]\n<b>', run_on="always")
    assert flowchart(parse_agenda(agenda.to_json(), Limits()).operations).splitlines() == [
        "flowchart LR",
        '  n1["probe"]',
        '  subgraph n2 ["rendition<br>for each of probe.out/heights"]',
        '    n4[["encode<br>for each of 2"]]',
        '    n5["stitch<br>depending on probe.out/key"]',
        "    n4 --> n5",
        "  end",
        '  n3["#34;#93;#10;#60;b#62; (tidy)"]',
        "  n1 --> n2",
        "  n2 -. always .-> n3",
    ]

from tools.generate_stubs import STUBS, generated_files


def test_the_committed_stubs_are_what_the_protos_give():
    committed = {path: path.read_text() for path in STUBS.glob("*.py*")}
    generated = generated_files()
    stale = [path.name for path in committed.keys() | generated.keys() if committed.get(path) != generated.get(path)]
    assert not stale, "run `make generate`"

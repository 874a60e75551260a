import pytest

from shoal import ShoalError
from shoal.authoring.documents import read_document

EXPECTED = {"title": "Café", "text": "a\nb\n", "until": "2027-01-31T09:00:00Z", "country": "no", "720": [1.5, None]}
YAML = "title: Café\ntext: |\n  a\n  b\nuntil: 2027-01-31T09:00:00Z\ncountry: no\n720: [1.5, ~]\n"
JSON = '\n{"title": "Café", "text": "a\\nb\\n",\n "until": "2027-01-31T09:00:00Z", "country": "no", "720": [1.5, null]}'
LAUGHS = "a0: &a0 " + "x" * 1000 + "".join(f"\na{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]" for n in range(12))


@pytest.mark.parametrize(("name", "text"), [("a.yaml", YAML), ("a.JSON", JSON), ("a", YAML), ("a.txt", JSON)])
@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_every_way_of_saving_reads_the_same(tmp_path, name, text, encoding, newline):
    (tmp_path / name).write_text(text, encoding=encoding, newline=newline)
    assert read_document(tmp_path / name) == EXPECTED


REFUSALS = {
    "broken JSON": ("a.json", b'{"a": 1,\n}', "line 2, column 1: not JSON"),
    "a bare reference": ("a.yaml", b"a: @<b.out>", "line 1, column 4: .* put quotes around"),
    "a key twice": ("a.yaml", b"password: one\npassword: two", 'line 2, column 1: found duplicate key "password"$'),
    "not a number": ("a.json", b'{"a": [NaN]}', r"\$\.a\[0\]: JSON has no such value"),
    "nothing": ("a.yaml", b"\n", "is empty"),
    "UTF-16": ("a.json", "{}".encode("utf-16"), "save it as UTF-8"),
    "a control character": ("a.yaml", b"a: \x01", "is not YAML"),
    "too deep": ("a.json", b"[" * 100_000, "nests too deep"),
    "an alias in itself": ("a.yaml", b"&a [*a]", "holds itself"),
    "aliases that multiply": ("a.yaml", LAUGHS.encode(), "when its aliases are written out"),
    "a Python object": ("a.yaml", b"!!python/name:len", "could not determine a constructor"),
}


@pytest.mark.parametrize(("name", "content", "cause"), REFUSALS.values(), ids=list(REFUSALS))
def test_a_bad_file_is_refused_with_its_cause(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ShoalError, match=cause):
        read_document(tmp_path / name)

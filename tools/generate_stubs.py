"""Compiles every file under protos/ into typed stubs: protos/*/NAME.proto becomes shoal.stubs.NAME_pb2."""

import re
import sys
import sysconfig
import tempfile
from pathlib import Path

from grpc_tools import protoc  # type: ignore[import-untyped]

ROOT = Path(__file__).parent.parent
PROTOS, STUBS = ROOT / "protos", ROOT / "libs/shoal/stubs"


def generated_files() -> dict[Path, str]:
    sources = sorted(PROTOS.rglob("*.proto"))
    scripts = Path(sysconfig.get_path("scripts"))
    with tempfile.TemporaryDirectory() as folder:
        plugins = [f"--plugin={scripts / f'protoc-gen-{name}'}" for name in ("mypy", "mypy_grpc")]
        outputs = [f"--{name}_out={folder}" for name in ("python", "grpc_python")]
        typings = [f"--{name}_out=quiet:{folder}" for name in ("mypy", "mypy_grpc")]
        if protoc.main(["protoc", f"-I{PROTOS}", *plugins, *outputs, *typings, *map(str, sources)]):
            raise SystemExit("protoc refused the files under protos/")
        files = {STUBS / file.name: _moved(file.read_text()) for file in Path(folder).rglob("*.py*")}
    return files | {STUBS / "__init__.py": '"""Written by `make generate` from protos/."""\n'}


def _moved(text: str) -> str:
    """protoc takes a file's folder for its Python package."""
    text = re.sub(r"^from (?:scynet|shoal) import (\w+_pb2)", r"from shoal.stubs import \1", text, flags=re.MULTILINE)
    return re.sub(r"\b(?:scynet|shoal)\.(\w+_pb2)\b", r"shoal.stubs.\1", text)


if __name__ == "__main__":
    wanted = generated_files()
    for path in set(STUBS.glob("*.py*")) - wanted.keys():
        path.unlink()
    for path, text in wanted.items():
        if not path.exists() or path.read_text() != text:
            path.write_text(text)
            print(f"wrote {path.relative_to(ROOT)}", file=sys.stderr)

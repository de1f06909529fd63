"""`fastbag export`."""

from pathlib import Path

from fastbag.cli.printing import Printer
from fastbag.export.onnx import to_onnx
from fastbag.files import check_destination, replacing
from fastbag.model.file.reading import read_model
from fastbag.text import counted


def run(model_path: Path, out: Path) -> None:
    check_destination(out, inputs=[model_path])
    exported = to_onnx(read_model(model_path))
    with replacing(out) as file:
        file.write(exported.SerializeToString())
    Printer().say(f"Wrote {out}, which takes {counted(len(exported.graph.input), 'input')}.")

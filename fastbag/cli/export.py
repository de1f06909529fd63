"""`fastbag export`: convert a model file to ONNX."""

from fastbag.cli.applying import read_model_with
from fastbag.cli.options import ExportOptions
from fastbag.cli.printing import Printer
from fastbag.export.onnx import to_onnx
from fastbag.files import atomic_write, check_destination
from fastbag.text import counted


def run(options: ExportOptions) -> None:
    check_destination(options.out, inputs=[options.model])
    onnx = to_onnx(read_model_with(options.model, options.threshold))
    with atomic_write(options.out) as file:
        file.write(onnx.SerializeToString())
    Printer().line(f"Wrote {options.out}, which takes {counted(len(onnx.graph.input), 'input')}.")

"""An ONNX graph to an MXNet checkpoint, for the old packers. It is kept only if it gives the same answers."""

import json
from pathlib import Path

from emberlet.core.registry import EXTRAS
from emberlet.core.scratch import scratch_folder
from emberlet.core.text import decode_text
from emberlet.engines.mxnet.signature import SIGNATURE_FILE, read_declared
from emberlet_packager import progress
from emberlet_packager.engines.mxnet.convert import MXNETS_ONNX
from emberlet_packager.engines.onnx.weights import data_files, read_graph
from emberlet_packager.samples.environment import environment_for
from emberlet_packager.samples.running import run_script


def convert_to_mxnet(graph: Path, prefix: str) -> tuple[Path, Path]:
    """Puts the symbol and the parameters in the graph's place, and names its inputs in the signature."""
    folder, signature_file = graph.parent, graph.with_name(SIGNATURE_FILE)
    symbol, parameters = folder / f"{prefix}-symbol.json", folder / f"{prefix}-0000.params"
    graph_files = {graph, *data_files(read_graph(graph), folder)}
    declared = list(read_declared(folder, ["data"]).inputs.values())
    for file in (symbol, parameters):
        file.unlink(missing_ok=True)  # it may be a hard link to the user's
    environment = environment_for([*EXTRAS["mxnet"], MXNETS_ONNX])
    job = {"from": str(graph), "symbol": str(symbol), "parameters": str(parameters), "shapes": declared}
    with scratch_folder() as scratch, progress.step(f"Converting {graph.name}"):
        script = Path(__file__).with_name("mxnet_import.py")
        result = run_script(script, job, scratch, environment, f"MXNet crashed while reading {graph.name}")
    progress.say(f"MXNet matches ONNX on a random input (largest difference {result['difference']:.1g})")

    signature = json.loads(decode_text(signature_file.read_bytes()))
    before: list[dict[str, object]] = [*signature["inputs"], *[{}] * len(result["inputs"])]
    signature["inputs"] = [old | new for old, new in zip(before, result["inputs"], strict=False)]
    for file in (*graph_files, signature_file):
        file.unlink()
    signature_file.write_text(json.dumps(signature, indent=2))
    return symbol, parameters

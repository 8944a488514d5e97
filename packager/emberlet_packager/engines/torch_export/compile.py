"""Has a .pt2 file compiled where there is a torch, once for the same files."""

from pathlib import Path

from emberlet.core.errors import EmberletError
from emberlet.model.folder import ModelFolder
from emberlet_packager import progress
from emberlet_packager.archive.config_edits import unused_path
from emberlet_packager.archive.files import link_or_copy
from emberlet_packager.atomic import atomic_output
from emberlet_packager.engines.compiled_cache import compiled_entry
from emberlet_packager.hooks import CannotCompile
from emberlet_packager.requirements import requirements_of
from emberlet_packager.samples.isolation import isolated
from emberlet_packager.samples.tools import ONNX_EXPORTER, run_tool, tool_environment

_OBSTACLE = "obstacle.txt"


def compile_model(model: ModelFolder) -> Path:
    requirements = [*requirements_of(model), ONNX_EXPORTER]
    graph = unused_path(model.model_file().with_suffix(".onnx"))
    data = graph.with_name(f"{graph.name}.data")
    entry = compiled_entry(model, requirements, "torch_export")
    if not ((entry / _OBSTACLE).is_file() or all((entry / file.name).is_file() for file in (graph, data))):
        try:
            tool_environment(requirements)
        except EmberletError as error:
            raise CannotCompile(str(error)) from None
        with isolated(model.path, model.name) as copy, atomic_output(entry) as draft:
            draft.mkdir()
            job = {"model": str(copy), "name": model.name, "graph": str(draft.absolute() / graph.name)}
            obstacle, probes = run_tool(f"{__package__}.graph", job, requirements, f"Compiling {model.name}")
            if obstacle:
                for file in draft.iterdir():
                    file.unlink()
                (draft / _OBSTACLE).write_text(obstacle, encoding="utf-8")
            else:
                progress.say(f"The graph answers {probes} inputs as torch does")
    if (entry / _OBSTACLE).is_file():
        raise CannotCompile((entry / _OBSTACLE).read_text(encoding="utf-8"))
    for file in (graph, data):
        file.unlink(missing_ok=True)
        link_or_copy(entry / file.name, file)
    return graph

"""Has a table model compiled in the environment that has its own versions, once for the same files."""

import json
from pathlib import Path

from emberlet.core.errors import EmberletError
from emberlet.core.scratch import scratch_folder
from emberlet.model.folder import ModelFolder
from emberlet_packager import progress
from emberlet_packager.archive.config_edits import unused_path
from emberlet_packager.archive.files import link_or_copy
from emberlet_packager.atomic import atomic_output
from emberlet_packager.engines.compiled_cache import compiled_entry
from emberlet_packager.hooks import CannotCompile
from emberlet_packager.requirements import requirements_of
from emberlet_packager.samples.environment import environment_for
from emberlet_packager.samples.isolation import isolated
from emberlet_packager.samples.running import run_script

_GRAPH, _RESULT = "model.compiled", "result.json"


def compile_model(model: ModelFolder) -> Path:
    requirements = requirements_of(model)
    entry = compiled_entry(model, requirements, "tables")
    if not (entry / _RESULT).is_file():
        try:
            _compile(model, requirements, entry)
        except EmberletError as error:  # if the model itself is at fault, running its samples will say so in full
            raise CannotCompile(str(error).partition("\n")[0].removesuffix(":")) from None
    result = json.loads((entry / _RESULT).read_text())
    if "obstacle" in result:
        raise CannotCompile(result["obstacle"])
    progress.say(f"The graph answers {result['rows']:,} rows as the library does")
    link_or_copy(entry / _GRAPH, graph := unused_path(model.path / _GRAPH))
    return graph


def _compile(model: ModelFolder, requirements: tuple[str, ...], entry: Path) -> None:
    converters = ["skl2onnx"] if any(line.startswith("scikit-learn") for line in requirements) else []
    environment = environment_for([*requirements, "onnx>=1.17", *converters])
    with (
        progress.step(f"Compiling {model.name}"),
        scratch_folder() as folder,
        isolated(model.path, model.name) as copy,
        atomic_output(entry) as draft,
    ):
        draft.mkdir()
        job = {"model": str(copy), "file": str(model.model_file().relative_to(model.path))}
        job |= {"output": str(draft.absolute() / _GRAPH)}
        result = run_script(Path(__file__).with_name("child.py"), job, folder, environment, "the compiler crashed")
        (draft / _RESULT).write_text(json.dumps(result))

"""pypmml, for a PMML file that Emberlet itself will run."""

from emberlet.core.extras import EXTRAS
from emberlet.engines.pmml.file import read_pmml
from emberlet.model.engine_files import engine_of
from emberlet.model.folder import ModelFolder
from emberlet_packager.frameworks import engine_file


def requirements(model: ModelFolder) -> list[str]:
    file = engine_file(model)
    if not file or engine_of(file).extra != "pmml":
        return []
    read_pmml(file)  # what cannot be loaded is not packed
    return list(EXTRAS["pmml"])

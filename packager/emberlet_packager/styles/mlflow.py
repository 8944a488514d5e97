"""A model that runs through `mlflow.pyfunc` needs the MLflow that saved it."""

from emberlet.model.folder import ModelFolder
from emberlet.model.mlflow import MLMODEL, saved_by
from emberlet_packager.hooks import StyleHooks

_FIRST_WITHOUT_PKG_RESOURCES = (2, 13)


class Hooks(StyleHooks):
    config_files = (MLMODEL,)

    def requirements(self, model: ModelFolder) -> list[str]:
        if not (release := saved_by(model.path, "mlflow_version")):
            return ["mlflow"]
        return ["mlflow=={}.{}.*".format(*release), *(["setuptools<80"] * (release < _FIRST_WITHOUT_PKG_RESOURCES))]

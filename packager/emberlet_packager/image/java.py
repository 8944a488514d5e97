"""Java, which PMML models need and no wheel brings. A base without it fails the build, and not the first start."""

from collections.abc import Callable, Collection, Mapping, Sequence

from packaging.requirements import Requirement

from emberlet.core.errors import EmberletError
from emberlet_packager import progress
from emberlet_packager.image.layout import DEFAULT_PATH


def check_java(
    requirements: Sequence[Requirement],
    environment: Mapping[str, str],
    base_has: Callable[[str], object],
    allowed_missing: Collection[str] = (),
) -> None:
    """Looks where the PMML engine will, by the base's own variables."""
    if not any(requirement.name.lower() == "pypmml" for requirement in requirements):
        return
    home = environment.get("JAVA_HOME")
    folders = [f"{home}/bin"] if home else environment.get("PATH", DEFAULT_PATH).split(":")
    if found := next((folder for folder in folders if base_has(f"{folder}/java")), None):
        progress.say(f"PMML models need Java: the image will use {found}/java")
        return
    problem = f"PMML models need Java, but the base has no java in its {'JAVA_HOME' if home else 'PATH'}"
    if "java" not in allowed_missing:
        raise EmberletError(
            f"{problem}. Choose a --base that has Python and a Java runtime, or install one in Dockerfile.cpu and "
            "build with that. If Java is added to the image later, pass --allow-missing-library java."
        )
    progress.warn(problem)

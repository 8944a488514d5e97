"""Staged models to an image: the one way in for every command that builds."""

from collections.abc import Sequence
from typing import Any

from emberlet_packager.image.base import load_base
from emberlet_packager.image.builder import Build, Builder
from emberlet_packager.image.options import ImageOptions
from emberlet_packager.image.requirements import image_requirements
from emberlet_packager.image.store import Store
from emberlet_packager.requirements import refuse_credentials
from emberlet_packager.stage import StagedModel


def make_image(
    models: Sequence[StagedModel],
    store: Store,
    options: ImageOptions,
    extra_requirements: Sequence[str] = (),
    aws_session: Any = None,
) -> Build:
    """The image's layers are left in `store`. `aws_session` is a boto3 session, for a base that is in ECR."""
    for model in models:
        refuse_credentials(model.requirements)
    files, variables, more = options.server_config.image_contents()
    requirements = image_requirements(models, [*extra_requirements, *more], gpu=options.gpu)
    builder = Builder(load_base(options.base, options.platform, store, aws_session), store)
    return builder.build(models, requirements, options.allowed_missing_libraries, files, variables, gpu=options.gpu)

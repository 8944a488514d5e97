"""Suggests reduced decoding where most of an image task's time goes to decoding JPEGs."""

from collections.abc import Iterator, Sequence
from time import process_time
from timeit import repeat

from emberlet.core.errors import EmberletError
from emberlet.model.config import read_config
from emberlet.settings import Settings
from emberlet_packager.check.measure import SampleRun
from emberlet_packager.check.report import Finding, SampleResult, duration, warning
from emberlet_packager.stage import StagedModel

_USUAL_SIDE = 512  # twice what most classifiers resize to


def findings(model: StagedModel, runs: Sequence[SampleRun], results: Sequence[SampleResult]) -> Iterator[Finding]:
    config = read_config(model.folder)
    if not (config.task and model.may_read_images) or "reduced_decoding" in config.task_tables.get("image", {}):
        return
    for run, result in zip(runs, results, strict=False):
        if (
            run.model == model.name
            and result.cpu_ms
            and (saved := _seconds_saved(run.request.body)) > result.cpu_ms / 3000
        ):
            yield warning(
                "slow-decoding",
                f"Of the {duration(result.cpu_ms / 1000)} of CPU that {run.name} takes, about {duration(saved)} go to "
                "decoding pixels that its resize then drops.",
                "Set reduced_decoding = true under [image] in emberlet.toml. `pack` reports how that changes answers.",
            )
            return


def _seconds_saved(file: bytes) -> float:
    from emberlet.codecs.image import decode_reduced  # Pillow is slow to import

    def seconds(least_side: int) -> float:
        def read() -> None:
            decode_reduced(file, Settings(), least_side)[0].resize((_USUAL_SIDE // 2, _USUAL_SIDE // 2))

        return min(repeat(read, timer=process_time, number=1, repeat=2))

    try:
        image, full_size = decode_reduced(file, Settings(), _USUAL_SIDE)
    except EmberletError:  # it is JSON, or a form
        return 0
    return 0 if image.size == full_size else seconds(max(full_size)) - seconds(_USUAL_SIDE)

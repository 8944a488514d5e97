"""Sends a release's samples to its endpoint."""

from collections.abc import Sequence
from pathlib import Path

from emberlet import codecs
from emberlet.core.errors import EmberletError
from emberlet.core.messages import Request
from emberlet.model.config import Sample
from emberlet_packager import progress
from emberlet_packager.deploy.account import explaining_aws
from emberlet_packager.deploy.endpoint import CallFailed, Endpoint, OutOfReach, endpoint_of
from emberlet_packager.deploy.lookup import Deployment
from emberlet_packager.deploy.releases import ReleasedModel, Releases, State
from emberlet_packager.samples.comparison import first_difference
from emberlet_packager.samples.running import request_for

_WORST_FIRST = ("out-of-reach", "answered", "matches")
_WORDS = {
    "matches": "The sample got the expected answer.",
    "answered": "The sample was answered; it has no expected answer to compare.",
}
_WORDS_FOR_SEVERAL = {"matches": "The samples got the expected answers.", "answered": "The samples were answered."}


class SampleFailed(EmberletError):
    pass


class Trial:
    """Making one sends them, and raises SampleFailed for a failed or wrong answer."""

    def __init__(
        self, deployment: Deployment, models: Sequence[ReleasedModel], samples: Sequence[Sample | None]
    ) -> None:
        results = []
        for model, sample in zip(models, samples, strict=True):
            name = model.name if len(models) > 1 else None
            if sample:
                label = f"{name}/" * bool(name) + sample.input.name
                try:
                    with explaining_aws():
                        results.append(_send(endpoint_for(deployment, models, model, is_new=True), sample, label))
                except EmberletError as error:
                    raise SampleFailed(f"the sample {label} failed: {error}") from None
            else:
                advice = "add [[samples]] to its emberlet.toml" if name else "deploy takes one with --sample FILE"
                progress.warn(f"there was no sample to send, so {name or 'the endpoint'} has not been tried: {advice}")
        self.result = min(results, key=_WORST_FIRST.index, default=None)
        self.words = (_WORDS if len(results) < 2 else _WORDS_FOR_SEVERAL).get(self.result or "", "")
        self.state: State = "passed" if self.words else "untried"


def kept_samples(releases: Releases, models: Sequence[ReleasedModel], scratch: Path) -> list[Sample | None]:
    return [releases.fetch_sample(model.sample, scratch) if model.sample else None for model in models]


def endpoint_for(
    deployment: Deployment, models: Sequence[ReleasedModel], model: ReleasedModel, *, is_new: bool = False
) -> Endpoint:
    return endpoint_of(deployment, model.name if len(models) > 1 else None, model.target_model, is_new=is_new)


def _send(endpoint: Endpoint, sample: Sample, label: str) -> str:
    request = request_for(sample)
    try:
        with progress.step(f"Sending {label}"):
            answer = endpoint.send(Request(request.body, {"content-type": codecs.BYTES} | request.headers))
    except OutOfReach as reason:
        progress.warn(f"the sample was not sent: {reason}")
        return "out-of-reach"
    expected = sample.expect and sample.expect.read_bytes()
    if expected and (difference := first_difference(answer, expected, sample.tolerance)):
        raise CallFailed(f"{difference} (tolerance {sample.tolerance:g})")
    return "matches" if sample.expect else "answered"

"""Tries a release that has gone live, and puts the one before it back if it fails."""

from collections.abc import Sequence
from pathlib import Path

from emberlet.core.errors import EmberletError
from emberlet.model.config import Sample
from emberlet_packager import progress
from emberlet_packager.deploy.account import explaining_aws
from emberlet_packager.deploy.limits import Limits
from emberlet_packager.deploy.lookup import Deployment
from emberlet_packager.deploy.releases import Release, ReleasedModel, Releases
from emberlet_packager.deploy.restore import restore, try_restored
from emberlet_packager.deploy.rollout import Outcome, with_samples
from emberlet_packager.deploy.trial import SampleFailed, Trial


def accept_or_restore(
    deployment: Deployment,
    releases: Releases,
    outcome: Outcome,
    models: Sequence[ReleasedModel],
    samples: Sequence[Sample | None],
    scratch: Path,
    *,
    verify: bool,
    dry_run: bool,
) -> Trial | None:
    """A release that was accepted before is never undone: the fault would then lie elsewhere."""
    release = outcome.release
    is_on_trial = release.state == "pending" and not dry_run
    try:
        trial = Trial(deployment, models, samples) if verify else None
    except SampleFailed as failure:
        lines = [f"{deployment.stack.name} is deployed, but {failure}"]
        if is_on_trial:
            release.state = "failed"
            releases.save(release)
            if earlier := releases.before(release):
                progress.say(f"Release {release.number} is being undone, since {failure}")
                lines = [f"release {release.number} is refused, since {failure}"]
                lines.append(_undo(deployment, releases, release, earlier, scratch))
        raise SampleFailed("\n".join([*lines, f"See: {deployment.command('logs')}"])) from None
    state = trial.state if trial else "untried"
    if is_on_trial or (state == "passed" and not dry_run):
        release.state, release.models = state, with_samples(releases, models, samples)
        releases.save(release)
    return trial


def _undo(deployment: Deployment, releases: Releases, failed: Release, earlier: Release, scratch: Path) -> str:
    """Says how it ended. No guess at a limit may stand in its way."""
    try:
        with explaining_aws():
            restore(deployment, releases, failed, earlier, Limits(deployment, ignore=True))
    except EmberletError as error:
        again = deployment.command("rollback")
        return f"It may still be live, since release {earlier.number} could not be restored: {error}\nTry: {again}"
    try:
        with explaining_aws():
            words = try_restored(deployment, releases, earlier, scratch).words
    except EmberletError as error:
        return f"Release {earlier.number} is live again, but there too {error}"
    return f"Release {earlier.number} is live again. {words}".rstrip()

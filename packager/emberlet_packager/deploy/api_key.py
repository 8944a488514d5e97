"""A deployment's API key, which is read only to be sent."""

import shlex

from emberlet.core.errors import EmberletError
from emberlet.settings import KEYS_VARIABLE, parsers
from emberlet.settings.secrets import read_secret
from emberlet_packager.deploy.lookup import Deployment
from emberlet_packager.templates import environment_of


class ApiKey:
    def __init__(self, deployment: Deployment) -> None:
        stack, self._account = deployment.stack, deployment.account
        own = parsers.secrets(stack.parameters.get("Secrets", "")).get(KEYS_VARIABLE)
        self.arn = own or stack.outputs.get("ApiKeyArn")
        self._plain = None if self.arn else environment_of(stack.template(), deployment.target).get(KEYS_VARIABLE)
        self.exists = bool(self.arn or self._plain)

    def read(self) -> str | None:
        if not self.exists:
            return None
        try:
            return parsers.keys(read_secret(self.arn, self._account.session.client) if self.arn else self._plain)[0]
        except ValueError:
            raise EmberletError(f"{self.arn or KEYS_VARIABLE} holds no API key") from None


def reading_command(deployment: Deployment) -> str | None:
    """For a shell, to put a key that is a secret in API_KEY."""
    if not (arn := ApiKey(deployment).arn):
        return None
    words = ["secretsmanager", "get-secret-value", "--secret-id", arn, "--query", "SecretString"]
    if arn.split(":")[2] == "ssm":
        words = ["ssm", "get-parameter", "--name", arn, "--with-decryption", "--query", "Parameter.Value"]
    profile = deployment.account.flags[2:]
    return f"API_KEY=$({shlex.join(['aws', *words, '--output', 'text', '--region', arn.split(':')[3], *profile])})"

"""/invocations as TEI has it on SageMaker. Emberlet's own answers {"inputs": …} with {"outputs": …}."""

from emberlet.api.endpoints import Endpoint, Route
from emberlet.api.exchange import Asgi
from emberlet.protocols.tei.routes import root
from emberlet.serving.service import Service


def routes(service: Service, usual: list[Route], *, management: bool) -> list[Route]:
    endpoint = Endpoint(root, service)
    return [route._replace(endpoint=endpoint) if route.path.endswith("/invocations") else route for route in usual]


def wrap(app: Asgi, service: Service, *, management: bool) -> Asgi:
    return app

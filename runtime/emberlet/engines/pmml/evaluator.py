"""PMML4S, the evaluator that pypmml ships, in one Java process that all of this process's models share.

pypmml's own launcher leaves that process open to any local user, and cannot replace one that has died.
"""

import os
import shlex
import shutil
import threading
import zlib
from importlib.resources import files
from typing import Any, NamedTuple

import orjson
from py4j.java_gateway import GatewayParameters, JavaGateway, launch_gateway
from py4j.protocol import Py4JError, Py4JJavaError

from emberlet.core.errors import ModelError, PredictionError, Unavailable
from emberlet.core.logs import log

_JARS = files("pypmml") / "jars"
# Few threads, nothing written to disk, and an end that can be noticed.
_OPTIONS = ("-XX:+UseSerialGC", "-XX:-UsePerfData", "-XX:+ExitOnOutOfMemoryError", "-Xss8m")
_MISSING_INTEGER = -(2**63)


class Output(NamedTuple):
    name: str
    type: str
    feature: str
    target: str | None


class _Java:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._gateway: Any = None
        self._process: Any = None

    def gateway(self) -> Any:
        with self._lock:
            if self._process is None or self._process.poll() is not None:
                self._start()
            return self._gateway

    def _start(self) -> None:
        home = os.environ.get("JAVA_HOME")
        if not (program := shutil.which("java", path=home and os.path.join(home, "bin"))):
            raise ModelError(
                f"PMML models need Java 8 or later, but there is no java in {'JAVA_HOME' if home else 'PATH'}. "
                "Install a Java runtime, such as Debian's default-jre-headless"
            )
        log.info("Starting Java (%s), which PMML models need", program)
        if self._gateway:
            self._gateway.close()
        try:
            port, token, self._process = launch_gateway(
                classpath=f"{_JARS}{os.sep}*",
                javaopts=[*_OPTIONS, *shlex.split(os.environ.get("JAVA_OPTS", ""))],
                java_path=program,
                enable_auth=True,
                die_on_exit=True,  # it ends with this process, and not with a Ctrl-C while requests are finishing
                create_new_process_group=True,
                return_proc=True,
            )
        except (OSError, ValueError, Py4JError) as error:
            raise ModelError(f"PMML models need Java, but {program} did not start; check JAVA_OPTS ({error})") from None
        self._gateway = JavaGateway(gateway_parameters=GatewayParameters(port=port, auth_token=token.decode()))


_java = _Java()


class Evaluator:
    def __init__(self, xml: str) -> None:
        self._packed = zlib.compress(xml.encode(), 1)  # for the next Java process, should this one die
        self._lock = threading.Lock()
        self._gateway = self._loaded = None
        try:
            model = self._model()
            self.targets: list[str] = list(model.targetNames())
            self.outputs = [
                Output(
                    field.name(),
                    field.dataType().toString(),
                    field.feature().toString(),
                    field.targetField().get() if field.targetField().isDefined() else None,
                )
                for field in model.outputFields()
            ]
        except Py4JError as error:
            raise ModelError(f"the evaluator, PMML4S, cannot run it: {_cause(error)}") from None

    def score(self, names: list[str], rows: list[Any]) -> dict[str, list[Any]]:
        """All the rows go in one call, as JSON, which holds every digit."""
        try:
            reply = orjson.loads(self._model().predict(orjson.dumps({"columns": names, "data": rows}).decode()))
        except Py4JJavaError as error:
            raise PredictionError(f"the model failed: {_cause(error)}").with_details(str(error)) from None
        except Py4JError:
            raise Unavailable("the Java process that runs PMML models has ended, and will be started again") from None
        columns = zip(reply["columns"], zip(*reply["data"], strict=True), strict=True)
        return {name: [None if cell == _MISSING_INTEGER else cell for cell in cells] for name, cells in columns}

    def _model(self) -> Any:
        with self._lock:
            if (gateway := _java.gateway()) is not self._gateway:
                model = gateway.jvm.org.pmml4s.model.Model.fromString(zlib.decompress(self._packed).decode())
                model.setSupplementOutput(len(model.targetNames()) > 0)  # adds the targets' own values
                self._gateway, self._loaded = gateway, model
            return self._loaded


def _cause(error: Py4JError) -> str:
    return str(error.java_exception.toString() if isinstance(error, Py4JJavaError) else error)[:500]

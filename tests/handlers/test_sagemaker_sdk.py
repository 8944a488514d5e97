"""The real SDK calls a real server through boto3, and AWS's own toolkit judges the same script's answers."""

import json
import os
import subprocess
import sys

import joblib
import numpy as np
import pytest
from sklearn.datasets import load_iris
from sklearn.linear_model import LogisticRegression

from support.tools import ROOT, missing

pytestmark = pytest.mark.slow

PACKAGES = ROOT / ".tools/sagemaker"

SCRIPT = """
import os, joblib

def model_fn(model_dir):
    return joblib.load(os.path.join(model_dir, "model.joblib"))

def predict_fn(data, model, context):
    context.set_response_header(0, "X-Amzn-SageMaker-Custom-Attributes", f"shape={data.shape}")
    return model.predict_proba(data.reshape(-1, 4))
"""

# It runs in a child, which alone has the SDK on its path.
CALLER = """
import io, json, sys
from unittest.mock import Mock

import boto3, numpy as np, scipy.sparse
from sagemaker.core import deserializers as d, serializers as s
from sagemaker_inference.transformer import Transformer

url, folder, rows = sys.argv[1], sys.argv[2], np.array(json.loads(sys.argv[3]))
runtime = boto3.client("sagemaker-runtime", endpoint_url=url)

sys.path.append(folder + "/code")
toolkit, context = Transformer(), Mock(system_properties={"model_dir": folder}, request_processor=[Mock()])

def call(serializer, deserializer, data, judged=True):
    body, accept = serializer.serialize(data), ", ".join(deserializer.ACCEPT)
    body = body.encode() if isinstance(body, str) else body
    reply = runtime.invoke_endpoint(EndpointName="iris", Body=body, ContentType=serializer.CONTENT_TYPE, Accept=accept)
    kind = reply["ContentType"]
    found = {"ours": [plain(deserializer, reply["Body"], kind), kind, reply["CustomAttributes"]]}
    if judged:
        headers = {"Content-Type": serializer.CONTENT_TYPE, "Accept": accept}
        context.request_processor[0].get_request_properties.return_value = headers
        [answer] = toolkit.transform([{"body": body}], context)
        stream = io.BytesIO(answer.encode() if isinstance(answer, str) else answer)
        kind = context.set_response_content_type.call_args[0][1]
        found["theirs"] = [plain(deserializer, stream, kind), kind, context.set_response_header.call_args[0][2]]
    return found

def plain(deserializer, stream, content_type):
    value = deserializer.deserialize(stream, content_type)
    return np.asarray(json.loads(value) if isinstance(value, str | bytes) else value, float).tolist()

readers = [d.JSONDeserializer(), d.CSVDeserializer(), d.NumpyDeserializer(), d.BytesDeserializer()]
writers = [s.JSONSerializer(), s.CSVSerializer(), s.NumpySerializer()]
results = {
    "rows": [call(writer, reader, rows) for writer in writers for reader in readers],
    "one row": [call(writer, readers[0], rows[0]) for writer in writers],
    "pandas": [call(writers[0], d.PandasDeserializer(), rows)],
}
results["rows"].append(call(s.SparseMatrixSerializer(), readers[0], scipy.sparse.csr_matrix(rows)))
results["rows"].append(call(s.JSONLinesSerializer(), d.JSONLinesDeserializer(), rows.tolist(), judged=False))
print(json.dumps(results))
"""


def test_the_sdk_gets_what_awss_toolkit_gives(serve, folder):
    if not (PACKAGES / "sagemaker").is_dir():
        missing("the sagemaker environment is not installed: run .ci/install-tools")
    features, species = load_iris(return_X_y=True)
    estimator, rows = LogisticRegression(max_iter=500).fit(features, species), features[::50]
    model = folder({"code/inference.py": SCRIPT})
    joblib.dump(estimator, model / "model.joblib")
    server = serve(model)

    command = [sys.executable, "-c", CALLER, server.url, model, json.dumps(rows.tolist())]
    done = subprocess.run(command, env=os.environ | {"PYTHONPATH": str(PACKAGES)}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    results = json.loads(done.stdout.splitlines()[-1])

    expected = estimator.predict_proba(rows)
    # The SDK's pandas reader takes a reply's first line for a header.
    for name, wanted in (("rows", expected), ("one row", expected[:1]), ("pandas", expected[1:])):
        assert results[name]
        for result in results[name]:
            np.testing.assert_allclose(result["ours"][0], wanted)
            assert result["ours"] == result.get("theirs", result["ours"])

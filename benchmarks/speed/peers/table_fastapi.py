"""FastAPI at its quickest: orjson in place of pydantic, and no hand-over to a thread."""

import os

import orjson
import table_predictors as predictors
from fastapi import FastAPI, Request, Response

app = FastAPI()
predict = predictors.load()
read = predictors.matrix_of if os.environ.get("BENCH_BY_HAND") else predictors.frame_of


@app.post("/invocations")
async def score(request: Request) -> Response:
    chances = predict(read(orjson.loads(await request.body())["dataframe_records"]))
    return Response(orjson.dumps({"predictions": predictors.answers(chances)}), media_type="application/json")


if "AWS_LAMBDA_FUNCTION_NAME" in os.environ:
    from mangum import Mangum

    handler = Mangum(app, lifespan="off")

"""Plain FastAPI: a pydantic body and a `def` route."""

from typing import Annotated

import predictors
from fastapi import Body, FastAPI
from pydantic import BaseModel

app = FastAPI()
predict = predictors.load()


class Rows(BaseModel):
    inputs: list[list[float]]


class Text(BaseModel):
    inputs: str


class Passages(BaseModel):
    query: str
    texts: list[str]


class Search(BaseModel):
    inputs: Passages


# With a return type, FastAPI serialises in Rust, which is its quickest way.
if predictors.KIND == "tiny":

    @app.post("/invocations")
    def score(body: Rows) -> dict[str, list[list[float]]]:
        return {"outputs": predict([body.inputs])[0]}

elif predictors.KIND == "text":

    @app.post("/invocations")
    def embed(body: Text) -> dict[str, list[float]]:
        return {"outputs": predict([body.inputs])[0]}

elif predictors.KIND == "rerank":

    @app.post("/invocations")
    def rank(body: Search) -> list[dict[str, int | float]]:
        return predict([dict(body.inputs)])[0]

else:

    @app.post("/invocations")
    def classify(body: Annotated[bytes, Body(media_type="image/jpeg")]) -> list[dict[str, str | float]]:
        return predict([body])[0]

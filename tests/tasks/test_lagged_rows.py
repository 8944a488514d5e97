"""A task's graph whose rows depend on rows far before them."""

from support.tasks import embedder, text_graph

LAG_OF_24 = """
    pads = Constant<value = int64[4] {24, 0, 0, 0}>()
    zero = Constant<value = int64[1] {0}>()
    end = Constant<value = int64[1] {-24}>()
    padded = Pad(total, pads)
    earlier = Slice(padded, zero, end, zero)
    sentence_embedding = Sub(total, earlier)"""


def test_each_text_gets_the_answer_that_it_gets_alone(client):
    http = client(embedder(graph=text_graph("float[n, 4] sentence_embedding", LAG_OF_24)))
    alone = http.post("/invocations", json="good film").json()
    assert http.post("/invocations", json=["good film"] * 30).json() == [alone] * 30

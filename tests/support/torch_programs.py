"""Saves small .pt2 files, packs some, and notes what the eager modules answer. Run by the Python that has torch."""

import contextlib
import importlib
import json
import os
import sys
from pathlib import Path

import torch
from torch import nn
from torch.export import Dim

from emberlet.cli import main as emberlet
from emberlet_packager import stage
from emberlet_packager.samples import tools

IDS, MASK = [[0, 9, 2], [1, 4, 4]], [[1, 1, 1], [1, 1, 0]]


class Words(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.dropout, self.head = nn.Embedding(10, 4), nn.Dropout(0.5), nn.Linear(4, 3)

    def forward(self, ids, scale, *, mask):
        logits = self.head(self.dropout((self.table(ids) * mask[:, :, None]).sum(1))) * scale
        return {"logits": logits, "best": logits.argmax(1)}


class Picks(nn.Module):
    """ONNX takes a negative place, and torch does not."""

    def forward(self, x, places):
        return x.gather(1, places), x.sum(1)


class Chaotic(nn.Module):
    def forward(self, x):
        return (x.exp().sum(1) * 1e6).sin()


class Counts(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("seen", torch.zeros(2))

    def forward(self, x):
        self.seen[0] += 1
        return x + self.seen[0]


def save(name, module, *example, **options):
    torch.export.save(torch.export.export(module, example, **options), f"{name}.pt2")


def pack(*arguments):
    with open("said", "w") as said, contextlib.redirect_stderr(said):
        status = emberlet(["pack", *arguments])
    return {"status": status, "said": Path("said").read_text()}


def main():
    torch.manual_seed(0)
    words, ids, mask, rows = Words(), torch.tensor(IDS), torch.tensor(MASK), torch.ones(2, 9)
    free = {0: Dim("rows"), 1: Dim("tokens", max=8)}
    for name in ("training", "words"):
        save(name, words, ids, 2.0, kwargs={"mask": mask}, dynamic_shapes={"ids": free, "scale": None, "mask": free})
        words.eval()
    save("picks", Picks(), rows, ids, dynamic_shapes=[{0: free[0]}] * 2)
    save("chaotic", Chaotic(), rows, dynamic_shapes=[{0: Dim.DYNAMIC}])
    save("counts", Counts(), rows)

    # As a user would follow the message about a state dict.
    linear = nn.Sequential(nn.Linear(9, 2), nn.BatchNorm1d(2))
    torch.save(linear.state_dict(), "weights.pth")
    lines = map(str.strip, pack("weights.pth")["said"].splitlines()[-2:])
    exec("\n".join(lines), {"torch": torch, "model": linear, "example": rows})

    results = {name: value.tolist() for name, value in words(ids, 2.0, mask=mask).items()}
    results["linear"] = linear(torch.arange(27.0).view(3, 9)).tolist()
    Path("sample.json").write_text(json.dumps({"ids": IDS, "mask": MASK}))
    tools.run_tool = lambda module, job, *_: importlib.import_module(module).main(job)  # saves an import of torch each
    results["words"] = pack("words.pt2", "--sample", "sample.json")
    stage.check_samples = lambda *_: None  # it would install torch
    results |= {name: pack(f"{name}.pt2") for name in ("picks", "chaotic")}
    Path("results.json").write_text(json.dumps(results))


if __name__ == "__main__":
    os.chdir(sys.argv[1])
    main()

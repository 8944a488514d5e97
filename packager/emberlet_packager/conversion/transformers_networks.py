"""A checkpoint as a torch module that takes a graph's inputs and returns its outputs."""

import json
from typing import Any

import torch
import transformers

from emberlet.core.errors import ModelError, listing
from emberlet.core.registry import TaskRow
from emberlet.model.checkpoint import POOLED_OUTPUT, Checkpoint

LOCAL = {"local_files_only": True, "trust_remote_code": False}


class Network(torch.nn.Module):  # type: ignore[misc]
    """Set `inputs` before it is called."""

    def __init__(self, checkpoint: Checkpoint, task: TaskRow) -> None:
        super().__init__()
        self.inputs: list[str] = []
        self.transformer = _load_transformer(checkpoint, task)
        self.after = torch.nn.Sequential(*_load_modules(checkpoint) if checkpoint.graph_must_pool else ())
        self.outputs = [POOLED_OUTPUT] if len(self.after) else list(task.outputs)
        self.eval()

    def forward(self, *tensors: Any) -> tuple[Any, ...]:
        """As `reference`, in a form that can be traced."""
        network = self.transformer
        if not (network.config.is_encoder_decoder and hasattr(network, "classification_head")):
            return self.reference(*tensors)
        # BART and T5 classify each text's last </s>. Their own way to find it needs as many of those in every text.
        feeds = dict(zip(self.inputs, tensors, strict=True))
        ids = feeds["input_ids"]
        if hasattr(network, "_shift_right"):
            feeds["decoder_input_ids"] = network._shift_right(ids)
        states = network.base_model(**feeds, use_cache=False)[0]
        last = ((ids == network.config.eos_token_id) * torch.arange(ids.shape[1])).amax(dim=1)
        return (network.classification_head(states[torch.arange(ids.shape[0]), last]),)

    def reference(self, *tensors: Any) -> tuple[Any, ...]:
        """By the libraries' own code."""
        feeds = dict(zip(self.inputs, tensors, strict=True))
        result = self.transformer(**feeds, return_dict=True)
        if len(self.after):
            feeds["token_embeddings"] = result["last_hidden_state"]
            if "hidden_states" in result:
                feeds["all_layer_embeddings"] = result["hidden_states"]
            result = self.after(feeds)
        return tuple(result[name] for name in self.outputs)


def _load_transformer(checkpoint: Checkpoint, task: TaskRow) -> Any:
    has_decoder = not task.architecture and checkpoint.config.values.get("model_type") in ("t5", "mt5", "umt5")
    kind = getattr(transformers, "AutoModelForTextEncoding" if has_decoder else task.auto_class)
    config = transformers.AutoConfig.from_pretrained(checkpoint.path, **LOCAL)
    (getattr(config, "model_args", None) or {}).pop(
        "num_classes", None
    )  # timm saves it, and transformers passes it too
    network, report = kind.from_pretrained(
        checkpoint.path,
        config=config,
        use_safetensors=True,
        dtype=torch.float32,
        attn_implementation="eager",  # config.json could otherwise name a kernel to download and run
        ignore_mismatched_sizes=True,
        output_loading_info=True,
        **LOCAL,
    )
    # transformers fills these with random numbers. An embedding never passes through the pooler.
    absent = {*report["missing_keys"], *(key for key, *_ in report["mismatched_keys"])}
    if absent := {key for key in absent if task.architecture or not key.startswith("pooler.")}:
        raise ModelError(
            f"{checkpoint.name} was not trained for {task.name}, or does not fit its config.json: "
            f"its weights lack {listing(sorted(absent), 4)}"
        )
    network.config.use_cache = False
    return network


def _load_modules(checkpoint: Checkpoint) -> list[Any]:
    """Those after the transformer. A final Normalize is left to the task, since a request may turn it off."""
    from sentence_transformers.sentence_transformer import modules

    listed = checkpoint.modules[1:]
    while listed[-1][0] == "Normalize":
        listed.pop()
    loaded = []
    for kind, folder in listed:
        if kind == "Dense":
            _check_activation(checkpoint, folder)
        loaded.append(
            getattr(modules, kind).load(str(checkpoint.path), subfolder=folder, local_files_only=True).float()
        )
    return loaded


def _check_activation(checkpoint: Checkpoint, folder: str) -> None:
    """sentence-transformers would put Tanh in the place of one that it does not trust."""
    config = json.loads((checkpoint.path / folder / "config.json").read_bytes())
    if not (activation := config.get("activation_function", "torch.nn.")).startswith("torch.nn."):
        raise ModelError(f"{checkpoint.name} needs its own Python code ({activation}), which Emberlet never runs")

"""Translates a publisher's description of its image preprocessing into the keys of [image]."""

import re
from typing import Any

from emberlet.core.errors import ModelError, brief
from emberlet.model.config import check_task_table
from emberlet.model.folder import ModelFolder
from emberlet.model.side_files import SideFile

Keys = dict[str, Any]

_RESAMPLES = {0: "nearest", 1: "lanczos", 2: "bilinear", 3: "bicubic", 4: "box", 5: "hamming"}
_HALVES = {"image_mean": 0.5, "image_std": 0.5}
_IMAGENET = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}
_CLIP = {"image_mean": [0.48145466, 0.4578275, 0.40821073], "image_std": [0.26862954, 0.26130258, 0.27577711]}
_CROPS = {"do_center_crop": True, "crop_size": 224}
_BGR = {"do_flip_channel_order": True}
_KEEPS_SHAPE = {"default_to_square": False}  # a lone size is then the shorter side's
# The defaults of transformers' image processors. One that is not listed has custom steps, and is refused.
_DEFAULTS: dict[str, Keys] = {
    "beit": {"size": 224, "resample": 3, "crop_size": 224, "do_center_crop": False, **_HALVES},
    "bit": {"size": 224, "resample": 3, **_KEEPS_SHAPE, **_CROPS, **_CLIP},
    "clip": {"size": 224, "resample": 3, **_KEEPS_SHAPE, **_CROPS, **_CLIP},
    "convnext": {"size": 384, "resample": 3, "crop_pct": 0.875, **_KEEPS_SHAPE, **_HALVES},
    "deit": {"size": 256, "resample": 3, **_CROPS, **_HALVES},
    "mobilenetv1": {"size": 256, **_KEEPS_SHAPE, **_CROPS, **_HALVES},
    "mobilenetv2": {"size": 256, **_KEEPS_SHAPE, **_CROPS, **_HALVES},
    "mobilevit": {"size": 224, "resample": 3, **_KEEPS_SHAPE, **_CROPS, "crop_size": 256, **_BGR},
    "pvt": {"size": 224, "resample": 3, **_IMAGENET},
    "segformer": {"size": 512, **_IMAGENET},
    "siglip": {"size": [224, 224], "resample": 3, **_KEEPS_SHAPE, **_HALVES},
    "vit": {"size": 224, "do_center_crop": False, **_HALVES},
}
_ALIASES = {
    **dict.fromkeys(("convnextv2", "cvt", "regnet", "resnet"), "convnext"),
    **dict.fromkeys(("dinov2", "focalnet", "hiera"), "bit"),
    **dict.fromkeys(("dinat", "swiftformer", "swin", "swinv2", "vitmsn"), "vit"),
}
_CONVNEXT_CROPS_BELOW = 384


def published_keys(model: ModelFolder) -> Keys:
    """Empty if the model has no such description. `rounds_crop_down` is the one key that [image] lacks."""
    config, processor = SideFile(model, "config.json"), SideFile(model, "preprocessor_config.json")
    timm = config.get("pretrained_cfg", dict) or (config.values if "architecture" in config.values else {})
    is_timm = timm and ("data_config" in processor.values or not processor.values)
    if not (is_timm or processor.values):
        return {}
    try:
        keys = _from_timm(timm) if is_timm else _from_transformers(processor, config.get("model_type", str) or "")
        return check_task_table("image", keys) | {"rounds_crop_down": not is_timm}
    except KeyError as error:
        cause = f"it lacks {error}"
    except (ModelError, TypeError, ValueError, ArithmeticError) as error:
        cause = str(error)
    raise ModelError(f"{config.name if is_timm else processor.name} cannot be followed: {cause}")


def _from_timm(values: Keys) -> Keys:
    _, *size = values["input_size"]
    resize = [int(side / (values.get("crop_pct") or 0.875)) for side in size]
    mode = values.get("crop_mode") or "center"
    if mode != "squash" and (mode != "center" or len(set(resize)) > 1):
        raise ModelError(f"crop_mode {brief(mode)} at the size {size} is not built in")
    keys = {"size": size, "resize": resize if mode == "squash" else resize[0], "scale": "1/255"}
    return keys | {"resample": values.get("interpolation", "bicubic"), "mean": values["mean"], "std": values["std"]}


def _from_transformers(file: SideFile, model_type: str) -> Keys:
    kind = file.get("image_processor_type", str) or file.get("feature_extractor_type", str)
    family = re.sub(r"(ImageProcessor|FeatureExtractor)\w*|_", "", kind or model_type).lower()
    family = _ALIASES.get(family, family)
    if family and family not in _DEFAULTS:
        raise ModelError(f"the steps of {kind or model_type} are not built in")
    values = _DEFAULTS.get(family, {}) | file.values
    if values.get("do_pad") or not values.get("do_resize", True):
        raise ModelError("it pads, or does not resize")
    keys = _geometry(values, family) | {
        "resample": _RESAMPLES.get(values.get("resample", 2), values.get("resample")),
        "scale": values.get("rescale_factor", "1/255") if values.get("do_rescale", True) else 1,
        "channel_order": "bgr" if values.get("do_flip_channel_order") else "rgb",
    }
    if family != "mobilevit" and values.get("do_normalize", "image_mean" in values):
        keys |= {"mean": values["image_mean"], "std": values["image_std"]}
    return keys


def _geometry(values: Keys, family: str) -> Keys:
    crops = values.get("do_center_crop", "crop_size" in values)
    if not family and crops and type(values["size"]) is int:
        raise ModelError("without image_processor_type, size may be of the shorter side or of both")
    resize = _sides(values["size"], square=values.get("default_to_square", "crop_pct" not in values))
    if family == "convnext" or (not family and "crop_pct" in values):
        if type(resize) is not int:
            raise ModelError("crop_pct needs a size with shortest_edge")
        larger = int(resize / values["crop_pct"]) if resize < _CONVNEXT_CROPS_BELOW else [resize, resize]
        return {"size": resize, "resize": larger}
    if not crops and type(resize) is int:
        raise ModelError("it keeps each image's shape, and a task needs one size")
    return {"size": _sides(values["crop_size"], square=True) if crops else resize, "resize": resize}


def _sides(size: Any, *, square: bool) -> Any:
    """[height, width], or the shorter side alone."""
    if type(size) is not dict:
        return [size, size] if square and type(size) is int else size
    given = {key for key, value in size.items() if value is not None}
    if given not in ({"shortest_edge"}, {"height", "width"}):
        raise ModelError(f"the size {brief(size)} is not built in")
    return size.get("shortest_edge") or [size["height"], size["width"]]

"""Every engine, task, handler style, protocol and old server, as plain data.

A reference is "module" or "module:name", relative to `emberlet`, and `load` imports it on first use. So the cold path
pays for no row that it does not use. A `packager` is a class in `emberlet_packager`, and is absent from images.
"""

import os
from collections.abc import Mapping
from functools import cache
from importlib import import_module
from typing import Any, NamedTuple


class EngineRow(NamedTuple):
    name: str
    module: str  # has `load(file, resources) -> Engine` and, unless it is `cpu_only`, `has_cuda() -> bool`
    suffixes: tuple[str, ...] = ()
    detect: tuple[str, str] | None = None  # for files that no suffix marks: a glob, and a test of one's content
    is_last_resort: bool = False  # such files are often left beside a model that was exported from them
    check: str | None = None  # refuses a file before its framework is imported, or installed for nothing
    extra: str | None = None  # installs the framework
    needs_onnxruntime: bool = False  # an image with no such model leaves it out
    cpu_only: str | None = None  # why it can never use a GPU
    one_thread: bool = False  # a model must be loaded and run on one thread, with no other in its process
    imported_by: str | None = None  # finds a handler's own import of such a framework
    side_files: str | None = None  # gives the other files or folders that loading a file reads
    maps_side_files: bool = False  # so it goes on reading them after the load
    may_run_code: bool = True  # as a pickle may, or a framework that imports what it likes
    platform: str = "emberlet_graph"  # in the Open Inference Protocol's metadata
    packager: str | None = None
    compiler: str | None = None  # the packager's `compile(model)`: it adds a proved graph, or raises CannotCompile


class TaskRow(NamedTuple):
    name: str
    preprocessor: str
    head: str
    tables: tuple[str, ...]  # of emberlet.toml
    options: tuple[str, ...]  # of a request; `tasks/options.py` has their types
    preload: str | None = None  # what the preprocessor needs, and can be read while the engine loads
    extra: str | None = None
    reads_images: bool = False
    takes_pairs: bool = False
    top_k: int | None = None
    # How a transformers checkpoint is exported for it.
    auto_class: str = "AutoModel"
    architecture: str | None = None  # how the class names of checkpoints that were trained for it end
    outputs: tuple[str, ...] = ("logits",)


class StyleRow(NamedTuple):
    name: str
    load: str  # `load(builder, resources) -> Handler`
    preload: str | None = None  # `preload(builder)` begins what needs no engine
    has_code: bool = True
    in_config: bool = False  # `style = NAME` chooses it, and its own rules then say what `handler` means
    entry_file: str | None = None  # gives a model's first Python file
    process_each: bool = False  # it keeps its state in globals
    has_keys: bool = False  # its models may have API keys of their own
    failures: str | None = None  # `translate(service, model, reply)` words a failed prediction
    declared: str | None = None  # gives the version, engine and runtime in a folder's own manifest
    shim_imports: str | None = None  # gives the package that an import from its shim brings in
    packager: str | None = None


class ProtocolRow(NamedTuple):
    name: str
    routes: str | None = None  # `routes(service)`, called by the first request that matches no other
    posts: tuple[tuple[str, str, str], ...] = ()  # routes that need not wait for that: a path, its answer, a summary
    translator: str | None = None  # reads and writes the bodies, on the worker
    grpc: str | None = None  # methods by path
    variant_of: str | None = None  # it answers that protocol's routes for the models that have a row form


class DialectRow(NamedTuple):
    module: str  # gives / and /ping an old server's form
    management: str | None = None
    playground: str = "/"


class LayoutRow(NamedTuple):
    adopt: str  # `adopt(model, settings)`, which leaves any other folder as it is
    marks: tuple[str, ...] = ()  # it is called for a folder that has one of these, and under its dialect or style
    by_platform: bool = False  # and for a model whose spec names a platform
    opens: str | None = None  # the suffix of a file that stands for its whole folder


class SettingsFileRow(NamedTuple):
    setting: str
    meaning: str
    translate: str  # `translate(path, models, flags) -> (models, flags)`, which lets what it is given win


class OldServerRow(NamedTuple):
    name: str  # of its folder under `compat`
    commands: dict[str, str]
    dialects: dict[str, DialectRow]
    layout: LayoutRow
    protocols: tuple[ProtocolRow, ...]
    settings_file: SettingsFileRow | None = None
    engines: tuple[EngineRow, ...] = ()
    styles: tuple[StyleRow, ...] = ()
    sinks: Mapping[str, str] = {}
    exports: Mapping[str, str] = {}  # names of the `emberlet` package
    packager_commands: Mapping[str, str] = {}
    packager: str | None = None


# The optional packages, by the extra that installs them. A test holds this equal to pyproject.toml.
EXTRAS = {
    "catboost": ("catboost>=1.2",),
    "grpc": ("grpcio>=1.60", "protobuf>=5"),
    "hdfs": ("hdfs-native>=0.14.7",),
    "keystore": ("cryptography>=42",),
    "lightgbm": ("lightgbm>=4",),
    "mlchain": ("blosc>=1.11", "jinja2>=3", "pyyaml>=6"),
    "mxnet": ("mxnet==1.9.1",),
    "parquet": ("pyarrow>=16",),
    "pmml": ("pypmml>=1.5",),
    "sklearn": ("pandas", "scikit-learn>=1.4"),
    "text": ("tokenizers>=0.22",),
    "torch": ("torch>=2.6,<2.17",),
    "xgboost": ("xgboost-cpu; sys_platform != 'darwin'", "xgboost; sys_platform == 'darwin'"),
}
SERVER_EXTRAS = ("grpc", "hdfs", "keystore")  # a model may list these for its server, not for itself

_OLD_SERVERS = (
    OldServerRow(
        "mms",
        {"multi-model-server": "compat.mms.command", "mxnet-model-server": "compat.mms.old_command"},
        dict.fromkeys(
            ("mms", "mms-0.4"), DialectRow("compat.mms.dialect", "compat.mms.management:Management", "/playground")
        ),
        LayoutRow("compat.mms.layout:adopt", ("MAR-INF/MANIFEST.json", "MANIFEST.json", "*/MANIFEST.json")),
        (ProtocolRow("mms", "compat.mms.routes:routes"),),
        SettingsFileRow(
            "mms_config", "take settings from Multi Model Server's config.properties", "compat.mms.config:translate"
        ),
        styles=(
            StyleRow(
                "mms",
                "compat.mms.handler:load",
                in_config=True,
                entry_file="compat.mms.layout:entry_file",
                process_each=True,
                failures="compat.mms.failures:translate",
                declared="compat.mms.layout:declared",
                shim_imports="compat.mms.layout:package_behind",
                packager="compat.mms.style:Hooks",
            ),
        ),
        sinks={"csv": "compat.mms.csv_sink"},
        packager_commands={
            "model-archiver": "compat.mms.model_archiver",
            "mxnet-model-export": "compat.mms.mxnet_model_export",
        },
        packager="compat.mms.config:MmsConfig",
    ),
    OldServerRow(
        "angel",
        {"serving-submit": "compat.angel.command"},
        {"angel": DialectRow("compat.angel.dialect")},
        LayoutRow("compat.angel.layout:adopt", by_platform=True),
        (
            ProtocolRow("angel", translator="compat.angel.rest_bodies", variant_of="tfserving"),
            ProtocolRow("angel_grpc", translator="compat.angel.grpc_bodies", grpc="compat.angel.grpc:METHODS"),
        ),
        SettingsFileRow(
            "model_config_file",
            "take the models from Angel's or TensorFlow Serving's file",
            "compat.angel.config:translate",
        ),
        engines=(
            EngineRow(
                "angel",
                "compat.angel.engine",
                detect=("graph.json", "compat.angel.layout:is_graph"),
                cpu_only="Angel models run in NumPy",
                may_run_code=False,
                side_files="compat.angel.layout:matrix_folders",
            ),
        ),
    ),
    OldServerRow(
        "mlchain",
        {"mlchain": "compat.mlchain.command"},
        {"mlchain": DialectRow("compat.mlchain.dialect")},
        LayoutRow("compat.mlchain.layout:adopt", ("mlconfig.yaml", "mlconfig.yml", "server.py"), opens=".py"),
        (
            ProtocolRow(
                "mlchain",
                "compat.mlchain.routes:routes",
                translator="compat.mlchain.bodies",
                grpc="compat.mlchain.grpc:METHODS",
            ),
        ),
        styles=(
            StyleRow(
                "mlchain",
                "compat.mlchain.handler.steps:load",
                in_config=True,
                entry_file="compat.mlchain.layout:entry_file",
                has_keys=True,
                packager="compat.mlchain.style:Hooks",
            ),
        ),
        exports={"ServeModel": "compat.mlchain.shim.serve_model:ServeModel"},
    ),
)
_COMPAT = os.path.join(os.path.dirname(os.path.dirname(__file__)), "compat")
OLD_SERVERS = tuple(row for row in _OLD_SERVERS if os.path.isdir(os.path.join(_COMPAT, row.name)))

_TORCHSCRIPT = EngineRow(
    "torchscript",
    "engines.torchscript.engine",
    (".pt",),
    check="engines.torchscript.file:check",
    extra="torch",
    platform="pytorch_torchscript",
)
_SKLEARN = EngineRow(
    "sklearn",
    "engines.tables.pickled",
    (".joblib",),
    extra="sklearn",
    cpu_only="scikit-learn has no GPU build",
    platform="sklearn_joblib",
    packager="engines.sklearn:Hooks",
    compiler="engines.tables.compile:compile_model",
)
_BOOSTERS = (
    ("xgboost", (".ubj", ".xgb", ".bst"), ("[!.]*.json", "engines.tables.boosters.files:is_xgboost")),
    ("lightgbm", (".lgb",), ("[!.]*.txt", "engines.tables.boosters.files:is_lightgbm")),
    ("catboost", (".cbm", ".cb"), None),
)

ENGINES = (
    EngineRow(
        "onnx",
        "engines.onnx.engine",
        (".onnx",),
        needs_onnxruntime=True,
        side_files="engines.onnx.unpadded:side_files",
        maps_side_files=True,
        may_run_code=False,
        platform="onnx_onnxv1",
    ),
    EngineRow(
        "torch_export",
        "engines.torch_export.engine",
        (".pt2",),
        check="engines.torch_export.file:check",
        extra="torch",
        platform="pytorch_export",
        compiler="engines.torch_export.compile:compile_model",
    ),
    _TORCHSCRIPT,
    _TORCHSCRIPT._replace(name="torch_pickle", suffixes=(".pth", ".safetensors"), is_last_resort=True),
    _SKLEARN,
    EngineRow(
        "compiled",
        "engines.tables.compiled",
        (".compiled",),
        needs_onnxruntime=True,
        cpu_only="a table model's graph runs on the CPU",
        may_run_code=False,
    ),
    _SKLEARN._replace(suffixes=(".pkl", ".pickle", ".skops"), is_last_resort=True),
    *(
        EngineRow(
            name,
            f"engines.tables.boosters.{name}",
            suffixes,
            detect,
            is_last_resort=True,
            extra=name,
            cpu_only="Emberlet runs boosters on the CPU",
            platform=name,
            compiler=_SKLEARN.compiler,
            packager="engines.boosters:Hooks",
        )
        for name, suffixes, detect in _BOOSTERS
    ),
    EngineRow(
        "mxnet",
        "engines.mxnet.engine",
        (".params",),
        extra="mxnet",
        one_thread=True,
        imported_by="engines.mxnet.code:file_importing_mxnet",
        side_files="engines.mxnet.symbol:side_files",
        platform="mxnet_mxnetv1",
        packager="engines.mxnet:Hooks",
    ),
    *(engine for server in OLD_SERVERS for engine in server.engines),
    EngineRow(
        "pmml",
        "engines.pmml.engine",
        (".pmml",),
        detect=("[!.]*.txt", "engines.pmml.file:is_pmml"),
        extra="pmml",
        cpu_only="the PMML evaluator has no GPU build",
        packager="engines.pmml:Hooks",
    ),
)
ENGINE_BY_SUFFIX = {suffix: engine for engine in ENGINES for suffix in engine.suffixes}


def _text_task(name: str, preprocessor: str, head: str, table: str, options: tuple[str, ...], **rest: Any) -> TaskRow:
    tables, options = ("text", table), (*options, "truncate", "truncation_direction")
    return TaskRow(name, preprocessor, head, tables, options, "tasks.tokenizer:read_tokenizer", "text", **rest)


_SEQUENCES = {"auto_class": "AutoModelForSequenceClassification", "architecture": "ForSequenceClassification"}
# Of those that share an architecture, the first is the most general.
_TASKS = (
    TaskRow(
        "image-classification",
        "tasks.images:ImagePreprocessor",
        "tasks.classification:ClassificationHead",
        ("image", "classification"),
        ("top_k", "raw_scores", "function_to_apply"),
        reads_images=True,
        top_k=5,
        auto_class="AutoModelForImageClassification",
        architecture="ForImageClassification",
    ),
    _text_task(
        "text-classification",
        "tasks.texts:TextPreprocessor",
        "tasks.classification:ClassificationHead",
        "classification",
        ("top_k", "raw_scores", "function_to_apply"),
        takes_pairs=True,
        **_SEQUENCES,
    ),
    _text_task(
        "text-embedding",
        "tasks.texts:TextPreprocessor",
        "tasks.embedding:EmbeddingHead",
        "embedding",
        ("normalize", "dimensions", "prompt_name"),
        outputs=("last_hidden_state",),
    ),
    _text_task(
        "rerank",
        "tasks.rerank:RerankPreprocessor",
        "tasks.rerank:RerankHead",
        "classification",
        ("top_k", "raw_scores", "function_to_apply", "return_text"),
        takes_pairs=True,
        **_SEQUENCES,
    ),
    _text_task(
        "zero-shot-classification",
        "tasks.zero_shot:ZeroShotPreprocessor",
        "tasks.zero_shot:ZeroShotHead",
        "classification",
        ("candidate_labels", "hypothesis_template", "multi_label", "top_k"),
        takes_pairs=True,
        **_SEQUENCES,
    ),
    _text_task(
        "token-classification",
        "tasks.entities:EntityPreprocessor",
        "tasks.entities:EntityHead",
        "entities",
        ("aggregation_strategy", "ignore_labels", "stride"),
        auto_class="AutoModelForTokenClassification",
        architecture="ForTokenClassification",
    ),
    _text_task(
        "question-answering",
        "tasks.questions:QuestionPreprocessor",
        "tasks.questions:QuestionHead",
        "answers",
        ("top_k", "max_answer_len", "handle_impossible_answer", "align_to_words", "max_seq_len", "doc_stride"),
        auto_class="AutoModelForQuestionAnswering",
        architecture="ForQuestionAnswering",
        outputs=("start_logits", "end_logits"),
    ),
)
TASKS = {task.name: task for task in _TASKS}
EXPORTER = "conversion.transformers:as_exported"  # in the packager: a checkpoint, as a model that can be served
# Those beside a model file that a task reads, if they are there.
TASK_FILES = (
    *("1_Pooling/config.json", "config.json", "config_sentence_transformers.json", "modules.json"),
    *("preprocessor_config.json", "sentence_bert_config.json", "synset.txt", "tokenizer.json", "tokenizer_config.json"),
)

_STYLES = (
    StyleRow("graph", "handlers.graph:load", has_code=False),
    StyleRow("task", "tasks:load", preload="tasks:preload", has_code=False),
    StyleRow("native", "handlers.native:load"),
    StyleRow(
        "sagemaker", "handlers.sagemaker:load", entry_file="model.script:script_of", packager="styles.sagemaker:Hooks"
    ),
    StyleRow("mlflow", "handlers.mlflow.pyfunc:load", in_config=True, packager="styles.mlflow:Hooks"),
    *(style for server in OLD_SERVERS for style in server.styles),
)
STYLES = {style.name: style for style in _STYLES}
MLFLOW = LayoutRow("handlers.mlflow.layout:adopt", ("MLmodel",))

# The first route that matches wins, so the old server whose paths begin with a model's name comes last.
_PROTOCOLS = (
    ProtocolRow("tfserving", "protocols.tfserving.routes:routes", translator="protocols.tfserving.bodies"),
    ProtocolRow(
        "open_inference", "protocols.open_inference.routes:routes", translator="protocols.open_inference.bodies"
    ),
    ProtocolRow(
        "openai",
        "protocols.openai.routes:routes",
        (("/v1/embeddings", "protocols.openai.routes:embeddings", "Embed, as OpenAI's API does"),),
        "protocols.openai.bodies",
    ),
    ProtocolRow(
        "tei",
        "protocols.tei.routes:routes",
        (
            ("/embed", "protocols.tei.routes:embed", "Embed, as TEI does"),
            ("/similarity", "protocols.tei.routes:similarity", "Compare texts, as TEI does"),
            ("/rerank", "protocols.tei.routes:rerank", "Rerank, as TEI does"),
            ("/predict", "protocols.tei.routes:predict", "Classify, as TEI does"),
            ("/", "protocols.tei.routes:root", "Predict, for Hugging Face's InferenceClient"),
        ),
        "protocols.tei.bodies",
    ),
    ProtocolRow(
        "cohere",
        posts=(
            ("/v1/rerank", "protocols.cohere.routes:rerank", "Rerank, as Cohere's v1 and Jina do"),
            ("/v2/rerank", "protocols.cohere.routes:rerank", "Rerank, as Cohere's v2 does"),
        ),
        translator="protocols.cohere.bodies",
    ),
    ProtocolRow("scoring", translator="cli.scoring.translator"),
    *(protocol for server in reversed(OLD_SERVERS) for protocol in server.protocols),
)
PROTOCOLS = {protocol.name: protocol for protocol in _PROTOCOLS}

DIALECTS = {name: dialect for server in OLD_SERVERS for name, dialect in server.dialects.items()}
DIALECTS |= {"tei": DialectRow("protocols.tei.dialect")}
SETTINGS_FILES = tuple(server.settings_file for server in OLD_SERVERS if server.settings_file)

# Each has `open_sink(identity)`.
SINKS = {"emf": "metrics.emf", "agent": "metrics.agent", "log": "metrics.summary"}
SINKS |= {name: sink for server in OLD_SERVERS for name, sink in server.sinks.items()}
SINKS |= {"cloudwatch": "metrics.cloudwatch"}

EXPORTS = {"batch": "handlers.batching:batch", "Context": "handlers.native.context:Context"}
EXPORTS |= {"create_app": "api.library:create_app"}
EXPORTS |= {name: value for server in OLD_SERVERS for name, value in server.exports.items()}

COMMANDS = {name: f"cli.{name}" for name in ("serve", "predict", "init")}
COMMANDS |= {name: command for server in OLD_SERVERS for name, command in server.commands.items()}
PACKAGER_COMMANDS = {
    name: f"commands.{name}"
    for name in (
        *("build", "check", "deploy", "destroy", "inspect", "pack", "template"),
        *("invoke", "logs", "rollback", "status"),
    )
}
PACKAGER_COMMANDS |= {name: command for server in OLD_SERVERS for name, command in server.packager_commands.items()}


@cache
def load(reference: str, package: str = "emberlet") -> Any:
    module, _, name = reference.partition(":")
    found = import_module(f"{package}.{module}")
    return getattr(found, name) if name else found


def load_from_packager(reference: str) -> Any:
    return load(reference, "emberlet_packager")

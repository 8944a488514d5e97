"""Reads a PMML file's XML, with no Java. The evaluator is given only what this has parsed and written again."""

import re
from pathlib import Path
from xml.etree import ElementTree
from xml.parsers import expat

from emberlet.core.errors import ModelError, brief
from emberlet.core.text import decode_lossy, decode_text

_ENCODING = re.compile(rb"""<\?xml[^>]*\sencoding\s*=\s*["']([\w.-]+)""")


def read_pmml(file: Path) -> ElementTree.Element:
    """PMML's own elements come without a prefix, and namespaces are left as plain attributes."""
    prefix = None

    def refuse_doctype(*_: object) -> None:
        raise ModelError(f"{file.name} has a DOCTYPE. PMML needs none, and Emberlet expands no XML entities: remove it")

    def start(tag: str, attributes: dict[str, str]) -> None:
        nonlocal prefix
        prefix = tag[: tag.find(":") + 1] if prefix is None else prefix
        tree.start(tag.removeprefix(prefix), attributes)

    tree, parser = ElementTree.TreeBuilder(), expat.ParserCreate()
    parser.StartDoctypeDeclHandler = refuse_doctype
    parser.StartElementHandler = start
    parser.EndElementHandler = lambda tag: tree.end(tag.removeprefix(prefix or ""))
    parser.CharacterDataHandler = tree.data
    try:
        data = file.read_bytes().lstrip(b" \t\r\n")
        declared = _ENCODING.match(data)  # expat itself reads no encoding such as GBK
        parser.Parse(decode_text(data, declared[1].decode() if declared else None), True)
    except (expat.ExpatError, OSError, ValueError) as error:
        raise ModelError(f"{file.name} is not well-formed XML: {error}") from None
    if (root := tree.close()).tag != "PMML":
        raise ModelError(f"{file.name} is not PMML: its top element is {brief(root.tag)}")
    return root


def is_pmml(file: Path) -> bool:
    if not file.is_file():
        return False
    with file.open("rb") as stream:
        start = decode_lossy(stream.read(4096)).lstrip()
    return start.startswith("<") and "PMML" in start

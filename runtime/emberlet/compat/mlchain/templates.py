"""What `emberlet mlchain init` writes."""

import sys
from pathlib import Path

_SETTINGS = """\
name: mlchain-server
version: '0.0.1'               # api_version, in every reply
entry_file: mlchain_server.py  # it makes the ServeModel

host: 127.0.0.1                # 0.0.0.0 lets other machines call
port: 8001
server: flask                  # flask or starlette, which are both HTTP, or grpc
cors: false                    # true lets pages from cors_allow_origins call

wrapper: gunicorn              # worker processes, with the settings below; None runs the model in the server
gunicorn:
  workers: 1
  threads: 1
  timeout: 200                 # seconds for a call, after which its worker is replaced
  keepalive: 75                # seconds that an idle connection stays open
  max_requests: 0              # calls after which a worker is replaced; 0 is never

mode:                          # your own settings, read as mlconfig.greeting; choose with --mode
  default: default
  env:
    default:
      greeting: Hello
    dev:
      debug: true
    prod:
      debug: false
"""

_ENTRY = '''\
from mlchain import mlconfig
from mlchain.base import ServeModel


class Model:
    """Put your own class in its place. Each public method is served at /call/METHOD."""

    def predict(self, name: str, times: int = 1) -> str:
        return " ".join([f"{mlconfig.greeting}, {name}!"] * times)


serve_model = ServeModel(Model())
'''


def write_project(settings_file: Path | None) -> None:
    both = {Path("mlconfig.yaml"): _SETTINGS, Path("mlchain_server.py"): _ENTRY}
    for file, text in ({settings_file: _SETTINGS} if settings_file else both).items():
        if file.name == "mlconfig.yaml" and file.with_suffix(".yml").exists():
            file = file.with_suffix(".yml")
        if not file.exists() or _agrees(f"{file} exists. Replace it? [y/N] "):
            file.write_text(text, encoding="utf-8")
            print(f"Wrote {file}", file=sys.stderr)
        else:
            print(f"Kept {file}", file=sys.stderr)
    print("Next: emberlet mlchain run" + (f" --config {settings_file}" if settings_file else ""), file=sys.stderr)


def _agrees(question: str) -> bool:
    print(question, end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")

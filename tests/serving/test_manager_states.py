"""Any order of publishing, breaking, deleting, labelling, scaling and registering, against a model of the manual."""

import asyncio
import json
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from emberlet.core.errors import Conflict, ModelError, NotFound
from emberlet.core.messages import Request
from emberlet.model.config import Overrides
from emberlet.model.specs import ModelSpec
from emberlet.serving.service import Service
from emberlet.settings import read_settings
from support.models import scaled, write_folder

VERSIONS = range(1, 5)
BROKEN = None
versions = st.sampled_from(VERSIONS)
while_registered = precondition(lambda self: self.model)


class Lifecycle(RuleBasedStateMachine):
    """Each published graph multiplies by a new factor, so an answer says exactly which files gave it."""

    @initialize(keep=st.sampled_from([1, 2]))
    def start(self, keep):
        self.root = Path(tempfile.mkdtemp())
        (self.root / "m").mkdir()
        flags = {"version_policy": f"latest:{keep}", "poll_seconds": 0, "metrics_write_to": "none", "threads": 1}
        self.service = Service(read_settings(flags | {"management_address": "0"}))
        self.service.manager.start([])
        self.loop = asyncio.new_event_loop()
        self.keep, self.factor, self.model, self.scaled_to_zero = keep, 0, None, False
        self.on_disk, self.loaded, self.label = {}, {}, None
        self.publish(1, broken=False)
        self.register()

    def teardown(self):
        if hasattr(self, "service"):
            self.service.close()
            self.loop.close()
            shutil.rmtree(self.root)

    @rule(version=versions, broken=st.booleans())
    def publish(self, version, broken):
        self.factor += 1
        shutil.rmtree(self.root / f"m/{version}", ignore_errors=True)
        files = {"model.onnx": b"\xff" * self.factor if broken else scaled(self.factor), f"{self.factor}.txt": ""}
        write_folder(self.root / f"m/{version}", files)
        self.on_disk[version] = BROKEN if broken else self.factor
        self.poll()

    @precondition(lambda self: len(self.on_disk) > 1)
    @rule(data=st.data())
    def delete(self, data):
        version = data.draw(st.sampled_from(sorted(self.on_disk)))
        shutil.rmtree(self.root / f"m/{version}")
        del self.on_disk[version]
        self.poll()

    @rule()
    def register(self):
        def attempt():
            spec = ModelSpec(location=str(self.root / "m"), name="m")
            return self.service.manager.register(spec, self.service.settings, Overrides())

        if self.model or not any(self.on_disk.values()):
            with pytest.raises(Conflict if self.model else ModelError):
                attempt()
        else:
            self.model = attempt()
            self.settle()

    @while_registered
    @rule()
    def unregister(self):
        self.service.manager.remove(self.model)
        assert not self.model.servables
        self.model, self.loaded, self.label, self.scaled_to_zero = None, {}, None, False

    @while_registered
    @rule(workers=st.integers(0, 2))
    def scale(self, workers):
        apply_scale = self.service.manager.scale(self.model, workers)
        if workers and not self.loaded and not any(self.on_disk.values()):
            with pytest.raises(ModelError):
                apply_scale()
        else:
            apply_scale()
            self.scaled_to_zero = not workers
            self.settle()

    @precondition(lambda self: self.loaded)
    @rule(version=st.none() | versions)
    def move_label(self, version):
        if version is None or (version in self.on_disk and (self.on_disk[version] or version in self.loaded)):
            self.model.set_label("canary", version)
            self.label = version
            self.settle()
        else:
            with pytest.raises(ModelError if version in self.on_disk else NotFound):
                self.model.set_label("canary", version)

    def poll(self):
        if self.model:
            for _ in range(2):  # files count once two polls agree
                self.model.source.poll()
                self.model.reconcile()
            self.settle()

    def settle(self):
        can_serve = {version: factor or self.loaded.get(version) for version, factor in self.on_disk.items()}
        can_serve = {version: factor for version, factor in can_serve.items() if factor}
        if self.scaled_to_zero:
            self.loaded = {}
        elif can_serve:  # or what is loaded keeps serving
            wanted = {*sorted(can_serve)[-self.keep :], self.label}
            self.loaded = {
                version: factor for version, factor in (self.loaded | can_serve).items() if version in wanted
            }

    def ask(self, version):
        reply = self.loop.run_until_complete(self.service.predict(Request(b"[1, 1, 1]", {}), "m", version))
        return json.loads(reply.body)[0] if reply.status == 200 else -reply.status

    @invariant()
    def each_name_reaches_the_files_that_it_should(self):
        absent = -503 if self.scaled_to_zero else -404
        expected = {str(version): self.loaded.get(version, absent) for version in VERSIONS}
        expected["canary"] = self.loaded.get(self.label, absent)
        expected[None] = self.loaded[max(self.loaded)] if self.loaded else absent
        assert {name: self.ask(name) for name in expected} == expected
        assert not self.service.manager.admission.count("m")


TestLifecycle = Lifecycle.TestCase
TestLifecycle.settings = settings(stateful_step_count=25)

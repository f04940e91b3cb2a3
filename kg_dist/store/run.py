"""The run folder."""

import json
from typing import Any

from kg_dist.config.parsing import as_yaml, read_options, stored_config
from kg_dist.config.schema import Config
from kg_dist.core.paths import AnyPath
from kg_dist.store.checkpoints import Checkpoints
from kg_dist.store.files import FORMAT_VERSION, write_json, write_text
from kg_dist.store.results import RUN, ResultsFolder


class RunFolder(ResultsFolder):
    kind = RUN

    def __init__(self, folder: AnyPath) -> None:
        super().__init__(folder)
        self.model = folder / "model"
        self.report = folder / "report.html"
        self.inherited = folder / "inherited.safetensors"
        self.checkpoints = Checkpoints(folder / "checkpoints")
        self._config = folder / "config.yaml"
        self._history = folder / "history.jsonl"
        self._metrics = folder / "metrics.json"

    def begin(self, config: Config, graph_fingerprint: str) -> None:
        """Record what is about to be trained; the run counts as unfinished from here on."""
        self._metrics.unlink(missing_ok=True)
        self.report.unlink(missing_ok=True)
        self.note(graph=graph_fingerprint)
        write_text(self._config, as_yaml(config))

    def config(self) -> Config:
        return stored_config(read_options(self._config, "--config"), self.folder)

    def write_history(self, epochs: list[dict[str, Any]]) -> None:
        write_text(self._history, "".join(json.dumps(epoch) + "\n" for epoch in epochs))

    def history(self) -> list[dict[str, Any]]:
        return [json.loads(line) for line in self._history.read_bytes().splitlines()] if self._history.exists() else []

    def finish(self, metrics: dict[str, Any]) -> None:
        write_json(self._metrics, {"format_version": FORMAT_VERSION, **metrics})

    def is_finished(self) -> bool:
        return self._metrics.exists()

    def metrics(self) -> dict[str, Any]:
        return json.loads(self._metrics.read_bytes())

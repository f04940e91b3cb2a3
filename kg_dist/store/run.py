"""The run folder."""

import json
from typing import Any

from kg_dist.config.parsing import as_stored, as_yaml, stored_config
from kg_dist.config.schema import Config
from kg_dist.core.paths import AnyPath
from kg_dist.store.checkpoints import Checkpoints
from kg_dist.store.checksums import CheckedFiles, checksum, checksum_of_file
from kg_dist.store.files import FORMAT_VERSION, as_json, encoded, write_text
from kg_dist.store.results import RUN, ResultsFolder

INHERITED = "inherited.safetensors"
_CONFIG, _HISTORY, _METRICS = "config.yaml", "history.jsonl", "metrics.json"


class RunFolder(ResultsFolder):
    kind = RUN

    def __init__(self, folder: AnyPath) -> None:
        super().__init__(folder)
        self.model = folder / "model"
        self.report = folder / "report.html"
        self.tensorboard = folder / "tensorboard"
        self.checkpoints = Checkpoints(folder / "checkpoints")

    def begin(self, config: Config, graph_fingerprint: str) -> None:
        """Record what is about to be trained; the run counts as unfinished from here on."""
        (self.folder / _METRICS).unlink(missing_ok=True)
        self.report.unlink(missing_ok=True)
        self.note(graph=graph_fingerprint, **as_stored(config), checksums=None)
        write_text(self.folder / _CONFIG, as_yaml(config))

    def config(self) -> Config:
        """From the manifest, since users edit `config.yaml` to repeat the run."""
        if self.noted("options") is None:
            raise CheckedFiles(self.folder, None).fault(_CONFIG)
        return stored_config(self._notes(), self.folder)

    def inherited(self) -> CheckedFiles | None:
        """Holds `INHERITED`: what a final model keeps of the run that it started from."""
        checksums = self.noted("inherited")
        return checksums and CheckedFiles(self.folder, checksums, "Restore it from a copy, or choose another --out.")

    def write_history(self, epochs: list[dict[str, Any]]) -> None:
        write_text(self.folder / _HISTORY, "".join(json.dumps(epoch) + "\n" for epoch in epochs))

    def history(self) -> list[dict[str, Any]]:
        if not self.is_finished() and not (self.folder / _HISTORY).exists():
            return []
        return self._parsed(_HISTORY)

    def finish(self, metrics: dict[str, Any]) -> None:
        text = as_json({"format_version": FORMAT_VERSION, **metrics})
        self.note(checksums={_HISTORY: checksum_of_file(self.folder / _HISTORY), _METRICS: checksum(encoded(text))})
        write_text(self.folder / _METRICS, text)

    def is_finished(self) -> bool:
        return (self.folder / _METRICS).exists()

    def metrics(self) -> dict[str, Any]:
        return self._parsed(_METRICS)

    def _parsed(self, name: str) -> Any:
        way_out = "Repeat the run's command, which writes it again from the checkpoint."
        files = CheckedFiles(self.folder, self.noted("checksums"), way_out)
        try:
            content = files.read(name)
            return [json.loads(line) for line in content.splitlines()] if name == _HISTORY else json.loads(content)
        except ValueError:
            raise files.fault(name) from None

"""A run's history as TensorBoard events. Each epoch has a file, since an object store cannot append to one."""

import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from kg_dist.core.paths import AnyPath
from kg_dist.store.files import durable


def write_events(folder: AnyPath, lines: Sequence[dict[str, Any]], replace: bool) -> None:
    """lines: of the history. replace: whether an epoch that has its file is written again."""
    from tensorboardX.proto.event_pb2 import Event
    from tensorboardX.record_writer import RecordWriter
    from tensorboardX.summary import scalar

    for line in lines:
        file = folder / f"events.out.tfevents.{line['epoch']:010d}.kg-dist"
        if not replace and file.exists():
            continue
        with tempfile.TemporaryDirectory(prefix="kg-dist-events-") as scratch:
            writer = RecordWriter(str(draft := Path(scratch) / "events"))
            for name in sorted(line.keys() - {"epoch"}):
                event = Event(wall_time=time.time(), step=line["epoch"], summary=scalar(name, line[name]))
                writer.write(event.SerializeToString())
            writer.close()
            # TensorBoard would read a draft beside it too, so the file is written in one go.
            with durable(file) as stream:
                stream.write(draft.read_bytes())

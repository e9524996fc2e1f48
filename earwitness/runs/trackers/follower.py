"""The process that copies a run's logs to one tracker.

It sends only the steps that a checkpoint has made final, and the tracker says how far it has got. So a step that is
done again after a kill arrives once. Its input has two lines: what to follow, and later how the job ended.
"""

import json
import logging
import os
import queue
import sys
import threading
import time
from pathlib import Path

from earwitness.errors import without_secrets
from earwitness.failures import one_line
from earwitness.runs.checkpoints import saved_step
from earwitness.runs.folder import SUMMARY, Record, Run
from earwitness.runs.metrics import METRICS, ROLLOUTS
from earwitness.runs.trackers.clients import CLIENTS, Client

log = logging.getLogger(__name__)
POLL_SECONDS = 10
ORPHAN_SECONDS = 5


def follow(name: str) -> bool:
    """Whether the record is whole at the end. After a failure, the next round tries again."""
    location, project, config = json.loads(sys.stdin.readline())
    run, endings = Run(location, Path(location)), queue.SimpleQueue[str]()
    threading.Thread(target=_listen, args=(endings,), daemon=True).start()
    client, ending, warned = None, None, False
    while True:
        try:
            client = client or CLIENTS[name](run, project, config)
            _catch_up(run, client)
            if ending:
                client.close(ending)
                return True
        except Exception as error:
            if not warned:
                log.warning("%s failed (%s). Training is not affected.", name, without_secrets(one_line(error)))
            warned = True
            if ending:
                return False
        try:
            ending = endings.get(timeout=POLL_SECONDS)
        except queue.Empty:
            continue


def _listen(endings: queue.SimpleQueue[str]) -> None:
    if line := sys.stdin.readline():
        endings.put(json.loads(line))
        return
    endings.put("KILLED")  # The job is gone, and cannot end this process if its tracker hangs.
    time.sleep(ORPHAN_SECONDS)
    os._exit(1)


def _catch_up(run: Run, client: Client) -> None:
    final = sys.maxsize if run.has(SUMMARY) else saved_step(run)
    if client.next_step > final:
        return

    def unsent(name: str) -> list[Record]:
        return [row for row in run.read_records(name) if client.next_step <= row["step"] <= final]

    if metrics := unsent(METRICS):
        client.send(metrics, [row for group in unsent(ROLLOUTS) for row in _completions(group)])


def _completions(group: Record) -> list[Record]:
    asked = {name: group.get(name) for name in ("step", "id")} | {
        "prompt": group.get("prompt", group.get("question")),
        "reference": group.get("reference", group.get("answer")),
    }
    return [
        asked
        | {"completion": own["text"], "advantage": own["advantage"]}
        | {f"reward/{name}": value for name, value in own["rewards"].items()}
        for own in group["completions"]
    ]


if __name__ == "__main__":
    sys.exit(0 if follow(sys.argv[1]) else 1)

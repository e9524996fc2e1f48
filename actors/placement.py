"""Reserving a plan's resources, all or nothing."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import ray
from ray.util.placement_group import PlacementGroup, placement_group, placement_group_table, remove_placement_group
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from actors.compute import CPU_SHARE, Devices, Slot
from earwitness.errors import UserError
from earwitness.models.devices import gpu_memory, node_memory


def supply() -> tuple[float, float]:
    """The cluster's CPUs and CUDA GPUs."""
    resources = ray.cluster_resources()
    return resources.get("CPU", 0), 0 if sys.platform == "darwin" else resources.get("GPU", 0)


@dataclass(frozen=True)
class Reservation:
    group: PlacementGroup
    devices: Devices

    def holds(self) -> bool:
        """After the loss of a node, Ray looks for another for as long as it takes. This waits only so long."""
        return self.group.wait(max(1, self.devices.wait_seconds))

    def options(self, slot: Slot) -> dict[str, Any]:
        strategy = PlacementGroupSchedulingStrategy(self.group, placement_group_bundle_index=slot.bundle)
        return {"num_cpus": CPU_SHARE, "num_gpus": slot.gpus, "scheduling_strategy": strategy}

    def nodes(self) -> list[str]:
        """The node of each bundle."""
        placed = placement_group_table(self.group)["bundles_to_node_id"]
        return [placed[bundle] for bundle in sorted(placed)]

    def device_memory(self, slots: Sequence[Slot]) -> float:
        """The bytes of the smallest GPU, or else node, that these slots are on. Each node is asked once."""
        nodes, here = self.nodes(), ray.get_runtime_context().get_node_id()
        asked = {nodes[slot.bundle]: slot for slot in slots}
        if list(asked) == [here] and not asked[here].gpus:
            return node_memory()  # It spares a laptop one more process.
        tasks = [
            ray.remote(max_calls=1)(gpu_memory if slot.gpus else node_memory).options(**self.options(slot)).remote()
            for slot in asked.values()
        ]
        return min(ray.get(tasks, timeout=60 * self.devices.stall_minutes))


@contextmanager
def reserve(bundles: Sequence[Mapping[str, float]], purpose: str, devices: Devices) -> Iterator[Reservation]:
    group = placement_group([dict(bundle) for bundle in bundles], strategy="PACK")
    reservation = Reservation(group, devices)
    try:
        if not reservation.holds():
            need = {kind: sum(bundle.get(kind, 0) for bundle in bundles) for kind in ("CPU", "GPU")}
            widest = max(bundle.get("GPU", 0) for bundle in bundles)
            raise UserError(
                f"{purpose} need {_describe(need)}{f', {widest:g} GPUs to a node' if widest > 1 else ''}. "
                f"The cluster has {_describe(ray.cluster_resources())}, of which "
                f"{_describe(ray.available_resources())} are free. Ask for fewer, or raise "
                "--compute.wait_seconds if more are on their way."
            )
        yield reservation
    finally:
        remove_placement_group(group)


def worker_resources(devices: Devices) -> tuple[str, dict[str, float]]:
    device = devices.device_given(supply()[1])
    return device, {"CPU": CPU_SHARE} | ({"GPU": 1.0} if device == "cuda" else {})


def plan_workers(count: int, role: str, devices: Devices) -> tuple[str, dict[str, float], int]:
    """The device, resources and threads of each worker that Ray Data or Ray Train is to start.

    Both would wait without end for what cannot be had, so this reserves it once first.
    """
    device, each = worker_resources(devices)
    with reserve([each] * count, f"{count} {role}(s)", devices):
        return device, each, max(1, int(supply()[0] // count))


def _describe(resources: Mapping[str, float]) -> str:
    return f"{resources.get('CPU', 0):g} CPUs and {resources.get('GPU', 0):g} GPUs"

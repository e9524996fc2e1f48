"""Building an engine inside an actor, and sending it adapters."""

import uuid
from functools import partial

import ray

from actors.compute import Plan
from earwitness.models.adapters import Adapter
from earwitness.models.engine import AdapterVersion, Engine
from earwitness.models.family import Model
from earwitness.models.memory import Workload


def build_engine(model: Model, plan: Plan, workload: Workload) -> Engine:
    if plan.vllm:
        from actors.vllm_engine import VllmEngine

        return VllmEngine(model.open(), plan, workload)
    from earwitness.models.local_engine import TransformersEngine

    return TransformersEngine(model.open(), plan.device, plan.dtype, plan.memory.cached_tokens)


def publish(adapter: Adapter | ray.ObjectRef) -> AdapterVersion:
    """A new version. Engines pull it from Ray's object store, so they need no shared disk."""
    reference = adapter if isinstance(adapter, ray.ObjectRef) else ray.put(adapter)
    return AdapterVersion(uuid.uuid4().hex, partial(ray.get, reference))

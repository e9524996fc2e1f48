"""A cluster of two nodes on loopback, in a process of its own that takes orders on its standard input."""

import json
import os
import sys
import tempfile

import ray
from ray.cluster_utils import Cluster
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from actors.cluster import private_environment

SMALL = {"num_cpus": 1, "object_store_memory": 200 << 20, "dashboard_agent_listen_port": 0}
QUICK_TO_MOURN = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 1000}


@ray.remote(num_cpus=0.25)
class Hog:
    """It takes a seat, so that a job has to spread over both nodes."""


def main():
    with private_environment(), tempfile.TemporaryDirectory() as own:
        os.environ["RAY_TMPDIR"] = own  # Ray records its address there, and a submitted job joins whatever it finds.
        head = {"include_dashboard": True, "dashboard_port": 0, "_system_config": QUICK_TO_MOURN}
        cluster = Cluster(initialize_head=True, head_node_args=SMALL | head)
        ray.init(cluster.address, logging_level="ERROR", log_to_driver=False)
        second, hogs = None, []
        for line in sys.stdin:
            order, seats = json.loads(line)
            if order == "spread":
                second = second or cluster.add_node(**SMALL)
                pins = [
                    NodeAffinitySchedulingStrategy(node.node_id, soft=False) for node in (cluster.head_node, second)
                ]
                hogs = [Hog.options(scheduling_strategy=pin).remote() for pin in pins for _ in range(4 - seats)]
                ray.get([hog.__ray_ready__.remote() for hog in hogs])
            elif order == "lose":
                cluster.remove_node(second, allow_graceful=False)
                second = None
            elif order == "release":
                hogs.clear()
            node = cluster.head_node
            facts = {"address": cluster.address, "dashboard": node.webui_url, "session": node.get_session_dir_path()}
            facts["metrics"] = [each["MetricsExportPort"] for each in ray.nodes() if each["Alive"]]
            print("facts", json.dumps(facts), flush=True)
        ray.shutdown()
        cluster.shutdown()


if __name__ == "__main__":
    main()

"""One Ray node with a logical GPU: `ray_node.py head|worker PORT TEMP`. `ray start` would look up a public address."""

import signal
import sys

import slideops  # noqa: F401

if __name__ == "__main__":
    from ray._private.node import Node
    from ray._private.parameter import RayParams

    role, port, temp = sys.argv[1:]
    own = {"gcs_server_port": int(port), "include_dashboard": False, "temp_dir": temp}
    settings = RayParams(
        num_cpus=2,
        num_gpus=1,
        object_store_memory=200 * 2**20,
        min_worker_port=0,
        max_worker_port=0,
        node_manager_port=0,
        dashboard_agent_listen_port=0,
        node_ip_address="127.0.0.1",
        **(own if role == "head" else {"gcs_address": f"127.0.0.1:{port}"}),
    )
    node = Node(settings, head=role == "head")
    print(f"node {node.node_id}", flush=True)
    signal.pause()

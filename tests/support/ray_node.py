"""One Ray node, for as long as this process lives. `ray start --address` cannot be kept on loopback."""

import json
import os
import signal
import sys
from pathlib import Path

from ray._private.node import Node
from ray._private.parameter import RayParams
from ray._private.utils import get_ray_address_file, write_ray_address

if __name__ == "__main__":
    ready, options = Path(sys.argv[1]), json.loads(sys.argv[2])
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    defaults = {"min_worker_port": 0, "max_worker_port": 0, "dashboard_agent_listen_port": 0}
    node = Node(RayParams(**defaults | options), head="gcs_address" not in options)
    if node.head:
        # As `ray start` does. Without it, a job's driver joins whichever Ray it finds on the machine.
        for folder in (options["temp_dir"], None):
            os.makedirs(os.path.dirname(get_ray_address_file(folder)), exist_ok=True)
            write_ray_address(node.gcs_address, folder)
    found = {"address": node.gcs_address, "id": node.node_id, "dashboard": node.webui_url}
    ready.with_suffix(".tmp").write_text(json.dumps(found))
    os.replace(ready.with_suffix(".tmp"), ready)
    sys.stdin.read()  # ends with the test process, however that ends

"""A real Ray cluster that addresses nothing beyond this machine."""

import inspect
import os
import tempfile
from contextlib import contextmanager
from unittest import mock

_ENVIRONMENT = {
    # Despite its name, this keeps Ray on the loopback address on every platform.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_health_check_initial_delay_ms": "0",
    "RAY_health_check_period_ms": "500",
    "RAY_health_check_failure_threshold": "4",
}


@contextmanager
def local_cluster():
    """Yield a connected cluster whose head runs no tasks, and a function that adds a node."""
    with (
        tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True) as scratch,
        mock.patch.dict(os.environ, _ENVIRONMENT | {"RAY_TMPDIR": scratch}),
    ):
        import ray
        from ray._private import node, ray_constants
        from ray.cluster_utils import Cluster

        assert not ray_constants.ENABLE_RAY_CLUSTER, (
            "ray was imported before its settings were made"
        )
        settings = {
            "node_ip_address": "127.0.0.1",
            "include_dashboard": False,
            "object_store_memory": 2**30,
        }
        has_tokens = "enable_token_auth" in inspect.signature(Cluster).parameters
        cluster = Cluster(enable_token_auth=False) if has_tokens else Cluster()
        try:
            # Even with the dashboard and usage statistics off, Ray's API server asks the metadata
            # addresses of three clouds where it runs. Tasks do not need that server.
            with mock.patch.object(node.Node, "start_api_server"):
                cluster.add_node(num_cpus=0, **settings)
            yield cluster, lambda: cluster.add_node(num_cpus=1, **settings)
        finally:
            ray.shutdown()
            cluster.shutdown()

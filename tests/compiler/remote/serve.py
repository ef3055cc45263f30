"""Starts a tracker or a server on loopback for each line that it reads. They are forks, so TVM is imported once."""

import json
import os
import signal
import sys

from tvm.rpc.server import PopenRPCServerState
from tvm.rpc.tracker import PopenTrackerServerState

children = []
try:
    for line in sys.stdin:
        options = json.loads(line)
        if child := os.fork():
            children.append(child)
            continue
        try:
            os.setpgid(0, 0)
            ports = {"host": "127.0.0.1", "port": 20000 + os.getpid() % 10000, "port_end": 31000, "silent": True}
            if "tracker_addr" in options:
                options["tracker_addr"] = tuple(options["tracker_addr"])
            state = (PopenTrackerServerState if options.pop("tracker", False) else PopenRPCServerState)(
                **ports, **options
            )
            print(os.getpid(), state.port, flush=True)
            state.thread.join()
        finally:
            os._exit(0)
finally:
    for child in children:  # none was waited for, so each number is still ours
        os.killpg(child, signal.SIGKILL)

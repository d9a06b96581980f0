"""The process of `oarlock run`."""

import json
import sys

from oarlock_workers.running import run_script, show_devices

if __name__ == "__main__":
    settings = json.loads(sys.argv[1])
    show_devices("cpu", settings["shards"] or 1)
    sys.exit(run_script(settings["script"], settings["is_module"], settings["arguments"]))

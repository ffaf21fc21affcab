"""A real process for the device tests: worker.py OUT SEEDS [PORT PROCESS]."""

import sys

import jaxcollapse as jc
from jaxcollapse.driver.execution import cache
from jaxcollapse.driver.results import checkpoint
from tests.driver.case import simulate

out, seeds, *cluster = sys.argv[1:]
if cluster:
    jc.connect(f"127.0.0.1:{cluster[0]}", 2, int(cluster[1]), patience=10)
cache.keep_compiled_programs()
checkpoint.INTERVAL = 0.05
result = simulate(int(seeds), out=out)
print(result.attrs["device"], float(result["risk"].sum()))

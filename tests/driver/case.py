"""One small job, so that the driver's tests share its compiled programs."""

import jaxcollapse as jc

PROBLEM = jc.Problem.isotropic(8, 0.3)
CHAIN = jc.Chain(20, 0.2)
JOB = {"n": [0, 2], "T": [4, 30], "lam": [1e-3, 0.1], "key": 5, "batch_size": 4, "theory": False}


def simulate(seeds=16, problem=PROBLEM, chain=CHAIN, **changes):
    return jc.simulate(problem, chain, seeds=seeds, **JOB | changes)

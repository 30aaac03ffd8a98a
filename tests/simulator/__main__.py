"""python -m tests.simulator 100000    runs that many seeds
python -m tests.simulator --seed 21   replays one, and prints each step
"""

import argparse
import gc
import logging
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

from tests.simulator.simulation import Simulation, run_seeds

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("seeds", type=int, nargs="?", default=1000)
    parser.add_argument("--first", type=int, default=0, help="the seed to begin with")
    parser.add_argument("--jobs", type=int, help="processes; by default one for each core")
    parser.add_argument("--seed", type=int)
    options = parser.parse_args()
    logging.disable()
    gc.freeze()  # or each collection would go through the imported libraries
    if options.seed is not None:
        Simulation(options.seed, print).run()
        raise SystemExit
    began, seeds = time.monotonic(), range(options.first, options.first + options.seeds)
    with ProcessPoolExecutor(options.jobs) as pool:
        tally = sum(pool.map(run_seeds, (seeds[n : n + 100] for n in range(0, len(seeds), 100))), Counter())
    print(f"{len(seeds):,} seeds clean in {time.monotonic() - began:.0f} s:", dict(tally.most_common()))

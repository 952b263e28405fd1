import argparse
import random
import shutil
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from chaos.audit import Audit
from chaos.plan import COUNTS, Kind
from chaos.run import run


def main():
    parser = argparse.ArgumentParser("chaos", description="Run two pools under random faults.")
    parser.add_argument("--seed", type=int, default=random.randrange(1_000_000))
    parser.add_argument("--jobs", type=int, default=100_000)
    parser.add_argument("--faults", type=int, default=1000)
    parser.add_argument(
        "--without-recovery", dest="recovery", action="store_false", help="see the audit fail"
    )
    options = parser.parse_args()
    path, began = Path(tempfile.mkdtemp(prefix="jobpool-chaos-")), time.monotonic()
    print(f"seed {options.seed}, in {path}", flush=True)

    def progress(struck):
        if struck % 100 == 0:
            print(f"{struck} faults after {time.monotonic() - began:.0f} s", flush=True)

    audit = Audit(run(path, **vars(options), progress=progress))
    print_figures(audit)
    for condition, cases in audit.problems().items():
        print(f"\nFAILED, {condition}: {len(cases):,}", *cases[:10], sep="\n  ")
    if audit.problems():
        sys.exit(f"\nThe logs, the journal and the list of faults are in {path}")
    print(f"\nPASSED in {time.monotonic() - began:.0f} s")
    shutil.rmtree(path)


def print_figures(audit):
    evidence = audit.evidence
    struck = Counter(fault.kind for fault in evidence.faults)
    repeats = Counter(fault.kind for _, fault in audit.repeats if fault)
    print(f"\n{'fault':24}{'times':>6}{'repeats':>9}")
    for kind in Kind:
        print(f"{kind:24}{struck[kind]:6}{repeats[kind]:9}")
    print(
        f"\n{evidence.jobs:,} jobs, {len(evidence.runs):,} runs, {audit.batched():,} of them in"
        f" batches, {len(evidence.failures)} jobs in the failed list"
    )
    for (pool, group), peak in sorted(audit.peaks().items()):
        print(f"{group} of {pool}: at most {peak} at once, with a count of {COUNTS[group]}")


main()

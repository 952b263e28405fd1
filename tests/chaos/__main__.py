import argparse
import random
import shutil
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from chaos.audit import RETRY, Audit
from chaos.plan import GROUPS, FaultKind
from chaos.run import run


def main():
    parser = argparse.ArgumentParser("chaos", description="Run two pools under random faults.")
    parser.add_argument("--seed", type=int, default=random.randrange(1_000_000))
    parser.add_argument("--jobs", type=int, default=1_000_000)
    parser.add_argument("--faults", type=int, default=5000)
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
    problems = audit.problems()
    for condition, cases in problems.items():
        print(f"\nFAILED, {condition}: {len(cases):,}", *cases[:10], sep="\n  ")
    if problems:
        sys.exit(f"\nThe logs, the journal and the list of faults are in {path}")
    print(f"\nPASSED in {time.monotonic() - began:.0f} s")
    shutil.rmtree(path)


def print_figures(audit):
    evidence = audit.evidence
    struck = Counter(fault.kind for fault in evidence.faults)
    repeats = Counter(cause for _, cause in audit.repeats)
    print(f"\n{'fault':24}{'times':>6}{'repeats':>9}")
    for kind in FaultKind:
        print(f"{kind:24}{struck[kind]:6}{repeats[kind]:9}")
    jobs = Counter(evidence.jobs.values())
    runs = Counter(evidence.jobs.get(run.number) for run in evidence.runs)
    print(f"\n{'kind of job':16}{'accepted':>10}{'runs':>10}")
    for kind in evidence.kinds:
        print(f"{kind.name:16}{jobs[kind]:10,}{runs[kind]:10,}")
    print(
        f"\n{jobs.total():,} jobs, {len(evidence.runs):,} runs, {audit.batched():,} of them"
        f" prefetched and {repeats[RETRY]:,} retries\n{len(evidence.failures):,} jobs failed,"
        f" {len(audit.killed_for_good)} of them by kills;"
        f" {sum(bool(fault.refusal) for fault in evidence.faults)} swaps were refused"
    )
    for (pool, name), (_, peak) in sorted(audit.peaks().items()):
        allowed = GROUPS[name].count * GROUPS[name].concurrency
        print(f"{name} of {pool}: at most {peak} at once, of {allowed} allowed")


main()

"""`python -m bench [SUITE [MEASURE ...]]` measures; `python -m bench publish` updates the docs."""

import argparse
import sys
from pathlib import Path

import msgspec

from bench import chart, report, runner
from bench.results import Results
from bench.suites import DEFAULT_SUITES, SUITES

OUTPUT = runner.ROOT / "build" / "bench"
PAGE = runner.ROOT / "docs" / "performance.md"
CHART = runner.ROOT / "docs" / "img" / "bench.svg"


def measure(options: argparse.Namespace) -> bool:
    """Returns whether every trial worked."""
    measures = SUITES[options.command].measures
    if unknown := set(options.measures) - measures.keys():
        sys.exit(f"no such measure: {', '.join(sorted(unknown))}; try {', '.join(measures)}")
    plan = {
        name: chosen
        for name in options.measures or measures
        if (chosen := [subject for subject in measures[name].subjects if subject in options.only])
    }
    if not plan or options.rounds < 1:
        sys.exit("these options leave nothing to measure")
    results = runner.run(options.command, plan, options.rounds)

    options.output.mkdir(parents=True, exist_ok=True)
    stem = options.output / results.suite
    stem.with_suffix(".json").write_bytes(msgspec.json.format(msgspec.json.encode(results)))
    stem.with_suffix(".md").write_text(report.table(results))
    if results.suite == "peers" and results.rows:
        chart.draw(results, stem.with_suffix(".svg"))
    print(f"\n{report.table(results)}\nWritten to {stem}.*")
    return not results.failures


def publish(options: argparse.Namespace) -> bool:
    for path in options.results:
        results = msgspec.json.decode(path.read_bytes(), type=Results)
        if results.failures:
            sys.exit(f"{path} has failed trials: {', '.join(results.failures)}")
        report.replace_table(PAGE, results)
        if results.suite == "peers":
            CHART.parent.mkdir(exist_ok=True)
            chart.draw(results, CHART)
    return True


def parser() -> argparse.ArgumentParser:
    root = argparse.ArgumentParser(prog="python -m bench")
    commands = root.add_subparsers(dest="command", required=True)
    for name, suite in SUITES.items():
        subjects = list(dict.fromkeys(s for each in suite.measures.values() for s in each.subjects))
        command = commands.add_parser(name, help=suite.summary)
        command.add_argument("measures", nargs="*", help=f"of: {', '.join(suite.measures)}")
        command.add_argument("--only", nargs="+", choices=subjects, default=subjects)
        command.add_argument("--rounds", type=int, default=suite.rounds, help="default %(default)s")
        command.add_argument("--output", type=Path, default=OUTPUT, help="default build/bench")
        command.set_defaults(action=measure)
    command = commands.add_parser("publish", help="put saved results into docs/performance.md")
    saved = [OUTPUT / f"{suite}.json" for suite in DEFAULT_SUITES]
    command.add_argument("results", nargs="*", type=Path, default=saved)
    command.set_defaults(action=publish)
    return root


def main(arguments: list[str]) -> None:
    commands = [arguments] if arguments else [[suite] for suite in DEFAULT_SUITES]
    try:
        worked = [options.action(options) for options in map(parser().parse_args, commands)]
    except (OSError, ValueError) as error:
        sys.exit(str(error))
    sys.exit(not all(worked))


if __name__ == "__main__":
    main(sys.argv[1:])

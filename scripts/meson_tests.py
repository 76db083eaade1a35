"""Choose the tests of a meson build, and add up their results, for scripts/check."""

from __future__ import annotations

import argparse
import json
import sys
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

CORE_SUITES = ("regress", "isolation", "subscription")
TEST_FILES = ("t/*.pl", "sql/*.sql", "specs/*.spec")
FAILURE_LINES = 15


@dataclass(frozen=True)
class Test:
    name: str
    command: list[str]

    @property
    def suite(self) -> str:
        return self.name.rpartition("/")[0]

    def covers(self, file: Path) -> bool:
        """A TAP test is its one file; any other is everything in its folder."""
        if self.command[-1].endswith(".pl"):
            return file == Path(self.command[-1]).resolve()
        return Path(self.command[self.command.index("--srcdir") + 1]).resolve() in file.parents


def read_tests(build: Path) -> list[Test]:
    """All tests but PostgreSQL's set-up steps and those that need a running server."""
    entries = json.loads((build / "meson-info/intro-tests.json").read_text())
    tests = [Test(entry["name"], entry["cmd"]) for entry in entries]
    return [test for test in tests if test.suite and not test.suite.endswith("-running")]


def print_matching(build: Path, patterns: list[str]) -> int:
    for test in read_tests(build):
        if any(fnmatchcase(test.name, p) or test.suite == p for p in patterns):
            print(test.name)
    return 0


def print_touched(build: Path, files: list[str]) -> int:
    tests = read_tests(build)
    chosen = {test.name for test in tests if test.suite in CORE_SUITES}
    for file in (Path(name).resolve() for name in files):
        covering = {test.name for test in tests if test.covers(file)}
        if not covering and any(file.match(pattern) for pattern in TEST_FILES):
            sys.exit(f"error: {file} would never run, since no meson.build lists it")
        chosen |= covering
    print(*sorted(chosen), sep="\n")
    return 0


def print_totals(logs: list[Path]) -> int:
    results = [json.loads(line) for log in logs for line in log.read_text().splitlines()]
    passed = sum(result["result"] in ("OK", "EXPECTEDFAIL") for result in results)
    skipped = sum(result["result"] == "SKIP" for result in results)
    failed = [r for r in results if r["result"] not in ("OK", "EXPECTEDFAIL", "SKIP")]
    # The end of the output may be all that is kept of a run.
    for result in failed:
        print(*result.get("stderr", "").splitlines()[-FAILURE_LINES:], sep="\n")
    for result in failed:
        print(f"{result['result']}: {result['name']}")
    print(f"{passed} passed, {len(failed)} failed" + (f", {skipped} skipped" if skipped else ""))
    return 1 if failed else 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    for name, summary in (
        ("matching", "print the tests that match any of these patterns or suites"),
        ("touched", "print the core suites' tests, and those that cover these files"),
    ):
        command = commands.add_parser(name, help=summary)
        command.add_argument("build", type=Path)
        command.add_argument("words", nargs="*")
    totals = commands.add_parser("totals", help="add up these testlog.json files")
    totals.add_argument("logs", type=Path, nargs="+")

    args = parser.parse_args()
    if args.command == "totals":
        return print_totals(args.logs)
    choose = print_matching if args.command == "matching" else print_touched
    return choose(args.build, args.words)


if __name__ == "__main__":
    sys.exit(main())

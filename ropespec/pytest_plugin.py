"""Says where each `ropespec.suite` ran, and fails a run that leaves one undecided.

pytest loads this in every run of the user's environment, so it imports nothing else of ours.
"""

from collections import Counter, defaultdict

import pytest

# The properties of each item. They reach JUnit files, and cross from xdist's workers.
KERNEL, STATUS, RAN_ON = "ropespec_kernel", "ropespec_status", "ropespec_ran_on"
# These have one entry on each line.
CLAIMED, JUDGED, DOUBTS = "ropespec_claimed", "ropespec_judged", "ropespec_doubts"
UNCHECKED = "ropespec_unchecked"


def pytest_configure(config: pytest.Config) -> None:
    config.pluginmanager.register(_Tally())


class _Tally:
    def __init__(self) -> None:
        self.statuses: dict[str, Counter[str]] = defaultdict(Counter)
        self.places: dict[str, set[str]] = defaultdict(set)
        self.lists: dict[tuple[str, str], set[str]] = defaultdict(set)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        properties = dict(report.user_properties)
        if report.when == "call" and KERNEL in properties:
            suite = report.nodeid.partition("[")[0]
            self.statuses[suite][str(properties[STATUS])] += 1
            self.places[suite].add(str(properties[RAN_ON]))
            for key in (CLAIMED, JUDGED, DOUBTS, UNCHECKED):
                self.lists[suite, key].update(str(properties.get(key, "")).splitlines())

    def _undecided(self, suite: str) -> str | None:
        seen = self.statuses[suite]
        if seen["fail"] or seen["crash"]:
            return None
        if not seen["pass"]:
            return "no case passed"
        if untested := self.lists[suite, CLAIMED] - self.lists[suite, JUDGED]:
            return f"no case was judged for what it claims: {', '.join(sorted(untested))}"
        return min(self.lists[suite, DOUBTS], default=None)

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        # One of xdist's workers sees only its own share of a suite.
        whole_run = not hasattr(session.config, "workerinput")
        undecided = any(map(self._undecided, self.statuses))
        if whole_run and session.exitstatus == pytest.ExitCode.OK and undecided:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: "pytest.TerminalReporter") -> None:
        for suite, seen in self.statuses.items():
            places = self.places[suite] - {""}
            where = ", ".join(sorted(places - {"cpu"} or places)) or "nothing"
            reason = self._undecided(suite)
            verdict = f"UNDECIDED, as {reason}" if reason else f"{seen['pass']} passed"
            empty = f", besides {seen['empty']} with no elements" if seen["empty"] else ""
            terminalreporter.write_line(f"ropespec: {suite} ran on {where}: {verdict}{empty}")
            for gap in self.lists[suite, UNCHECKED]:
                terminalreporter.write_line(f"ropespec: {suite} has not tested {gap}")

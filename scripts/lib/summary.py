#!/usr/bin/env python3
"""usage: summary.py JUNIT_FILE

Ends a run of ctest. One test of ctest's is a whole suite, so ctest counts a suite that skipped some cases as passed.
This lists every skip by its reason, whether of a whole suite or of a case, and then gives the totals.
"""

import re
import sys
from collections import Counter
from xml.etree import ElementTree

# What GoogleTest, tests/support/checks.sh and scripts/guest print.
REASON = re.compile(r"^(?:\S+: Skipped\n|skipped \w+: |guest: skipped: )(.*)", re.MULTILINE)
CASES_PASSED = re.compile(r"^(?:\[  PASSED  \]|checks:) (\d+) ", re.MULTILINE)

cases, suites, totals = Counter(), Counter(), Counter()
cases_passed = 0
for suite in ElementTree.parse(sys.argv[1]).iter("testcase"):
    output = suite.findtext("system-out", "")
    reasons = REASON.findall(output)
    skip = suite.find("skipped")
    # A suite that could not be started is also marked as skipped.
    if skip is not None and skip.get("message", "").startswith("SKIP_"):
        totals["skipped"] += 1
        suites[reasons[0] if reasons else f"{suite.get('name')} gave no reason"] += 1
    else:
        totals["passed" if suite.get("status") == "run" else "failed"] += 1
        cases.update(reasons)
        cases_passed += sum(map(int, CASES_PASSED.findall(output)))

for title, counts in (("Cases skipped inside suites that ran", cases), ("Suites skipped whole", suites)):
    if counts:
        print(f"\n{title}:")
        for reason, count in counts.most_common():
            print(f"{count:5}  {reason or 'no reason was given'}")
print(f"\nIn the suites that ran, {cases_passed} cases passed and {sum(cases.values())} were skipped.")
print(f"Suites: {totals['passed']} passed, {totals['failed']} failed, {totals['skipped']} skipped")

"""usage: rdma_core_suite.py INTERFACE TEST...

Runs tests from the copy of rdma-core's suite in ./tests. The suite looks for a device's network interface where sysfs
has none for a software device, so it is told the interface here. A skipped test has not passed.
"""

import sys
import unittest

interface, *names = sys.argv[1:]
sys.argv[1:] = []
sys.path += [".", "tests"]

from args_parser import parser

parser.parse_args()

from tests.base import RDMATestCase


def use_interface(case, device, port, gid_index):
    case.args.append([device, port, gid_index, *case.get_ip_mac_address(interface)])


RDMATestCase._get_ip_mac = use_interface
result = unittest.TextTestRunner(verbosity=2).run(unittest.defaultTestLoader.loadTestsFromNames(names))
passed = result.testsRun - len(result.failures + result.errors + result.skipped)
for _, reason in result.skipped:
    print("skipped:", reason)
print(f"passed {passed} of {result.testsRun}")
sys.exit(not result.wasSuccessful())

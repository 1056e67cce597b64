"""usage: rdma_core_suite.py INTERFACE TEST...

Runs tests from the copy of rdma-core's suite in ./tests. The suite looks for a device's network interface where sysfs
has none for a software device, so it is told the interface here. A skipped test has not passed.
"""

import os
import sys
import unittest

interface, *names = sys.argv[1:]
sys.argv[1:] = []
sys.path += [".", "tests"]

from args_parser import parser

parser.parse_args()

from tests import utils
from tests.base import RDMATestCase


def use_interface(case, device, port, gid_index):
    case.args.append([device, port, gid_index, *case.get_ip_mac_address(interface)])


def pkey_from_sysfs(device, *arguments, read=getattr(utils, "get_pkey_from_kernel", None), **named):
    if not os.path.exists(f"/sys/class/infiniband/{device}"):
        raise unittest.SkipTest("the embedded device's P_Keys are not in sysfs")
    return read(device, *arguments, **named)


RDMATestCase._get_ip_mac = use_interface
utils.get_pkey_from_kernel = pkey_from_sysfs
result = unittest.TextTestRunner(verbosity=2).run(unittest.defaultTestLoader.loadTestsFromNames(names))
passed = result.testsRun - len(result.failures + result.errors + result.skipped)
for _, reason in result.skipped:
    print("skipped:", reason)
print(f"passed {passed} of {result.testsRun}")
sys.exit(not result.wasSuccessful())

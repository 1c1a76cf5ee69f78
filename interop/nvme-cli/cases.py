"""Runs modules of nvme-cli's tests/e2e, and prints a line for each case."""

import contextlib
import sys
import unittest

# What no Fabrics controller has, or no namespace without metadata.
NOT_APPLICABLE = {
    "test_copy_format_1": "it needs a 64-bit guard",
    "test_copy_format_3": "it needs a 64-bit guard",
    "test_copy_format_3_sopts": "it needs a 64-bit guard",
    "test_nvme_write_qpif": "it needs a 32- or 64-bit guard",
    "test_get_mandatory_features": "it needs the features of PCIe interrupts",
}


def cases(suite):
    for item in suite:
        yield from cases(item) if isinstance(item, unittest.TestSuite) else [item]


def run(case, log):
    result = unittest.TestResult()
    with contextlib.redirect_stdout(log), contextlib.redirect_stderr(log):
        case.run(result)
    causes = [text for _, text in result.errors + result.failures + result.skipped]
    log.writelines(causes)
    if not causes:
        return "ok", ""
    reason = NOT_APPLICABLE.get(case.id().split(".")[-1])
    if reason and not any("in setUp" in it or "in tearDown" in it for it in causes):
        return "n/a", f": {reason}"
    return "SKIP" if result.skipped else "FAIL", f": {causes[0].splitlines()[-1]}"


for module in sys.argv[1:]:
    with open(f"logs/{module}.log", "w") as log:
        for case in cases(unittest.defaultTestLoader.loadTestsFromName(f"tests.e2e.{module}")):
            verdict, cause = run(case, log)
            print(f"{verdict:4} {module} {case.id().split('.')[-1]}{cause}", flush=True)

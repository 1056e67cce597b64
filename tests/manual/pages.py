#!/usr/bin/env python3
"""Holds the manual to the files, the headers and the rdmx tool, which must be on the PATH."""

import os
import re
import shutil
import subprocess
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
README = ROOT / "README.md"
PAGES = [README, *sorted(ROOT.glob("docs/*.md"))]
MAN_PAGE = ROOT / "docs/rdmx.1"
OPTION = re.compile(r"(?<![\w-])--?[a-z][\w-]*")


def output_of(*command, text=None):
    return subprocess.run(command, input=text, capture_output=True, text=True, check=True).stdout


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.M | re.S)


def links(page):
    """The file and the anchor of each link within the project."""
    for target in re.findall(r"\[[^]]*\]\(([^)]+)\)", re.sub(r"`[^`]*`", "", prose(page))):
        if "://" not in target:
            name, _, anchor = target.partition("#")
            yield (page.parent / name).resolve() if name else page, anchor


def anchors(page):
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in re.findall(r"^#+ (.*)", prose(page), re.M)}


def help_pages(command=("rdmx",)):
    """Each command of the tool, with its options."""
    text = output_of(*command, "--help")
    yield " ".join(command), set(OPTION.findall(" ".join(re.findall(r"^  (-\S+)", text, re.M))))
    for name in re.findall(r"^  (\w+)", text.partition("\nSubcommands:\n")[2], re.M):
        yield from help_pages((*command, name))


class Pages(unittest.TestCase):
    maxDiff = None

    def test_links_resolve(self):
        found = [(page, *link) for page in PAGES for link in links(page)]
        self.assertTrue(found)
        broken = [f"{page.name}: {file.name}#{anchor}" for page, file, anchor in found
                  if not file.exists() or (anchor and anchor not in anchors(file))]
        self.assertEqual(broken, [])

    def test_the_readme_leads_to_every_page(self):
        self.assertEqual(set(PAGES) - {README} - {file for file, _ in links(README)}, set())

    def test_types_and_their_members_are_in_the_headers(self):
        code = re.sub(r"//.*", "", "".join(header.read_text() for header in ROOT.glob("include/**/*.hpp")))
        known = set(re.findall(r"\w+", code))
        for_users = [page for page in PAGES if page.stem not in ("architecture", "contributing")]
        names = {(page.name, word) for page in for_users for span in re.findall(r"`([^`]*)`", prose(page))
                 for name in re.findall(r"(?<![\w:])(?:(?!std::)\w+(?:::[A-Za-z]\w*)+|(?:[A-Z][a-z]+){2,}\b)", span)
                 for word in name.split("::")}
        self.assertTrue(names)
        self.assertEqual(sorted(name for name in names if name[1] not in known), [])

    def test_every_call_and_event_of_librdmacm_has_its_counterpart(self):
        header = output_of("c++", "-E", "-P", "-xc++", "-", text="#include <rdma/rdma_verbs.h>")
        names = set(re.findall(r"\b(rdma_\w+) *\(", header) + re.findall(r"\bRDMA_CM_EVENT_(\w+)", header))
        self.assertLessEqual({"rdma_connect", "ESTABLISHED"}, names)
        # The events are listed with the kernel's interface, and the page refers to that.
        told = "".join((ROOT / "docs" / name).read_text() for name in ("from-librdmacm.md", "specification.md"))
        self.assertEqual(names - set(re.findall(r"`(\w+)`", told)), set())

    def test_the_man_page_has_exactly_the_commands_and_options_of_the_tool(self):
        source = MAN_PAGE.read_text().replace(r"\-", "-")
        sections = re.findall(r'^\.S[HS] "?(OPTIONS|rdmx[a-z ]*)"?\n(.*?)(?=^\.S[HS] )', source, re.M | re.S)
        described = {title: set(OPTION.findall(" ".join(re.findall(r"^\.TP\n(.*)", body, re.M)))) for title, body in sections}
        described["rdmx"] = described.pop("OPTIONS")
        everywhere = {"-h", "--help"}
        self.assertEqual({command: options | (everywhere if command != "rdmx" else set())
                          for command, options in described.items()}, dict(help_pages()))

    def test_the_man_page_formats_without_a_warning(self):
        if not shutil.which("groff") and not os.environ.get("CI"):
            print("\nskipped man_page: groff is not installed")
            self.skipTest("groff is not installed")
        done = subprocess.run(["groff", "-man", "-Tutf8", "-ww", "-z", MAN_PAGE], capture_output=True, text=True)
        self.assertEqual((done.returncode, done.stderr), (0, ""))


if __name__ == "__main__":
    unittest.main()

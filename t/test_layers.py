"""The source is in layers: no file of the engine calls, by any route, back into itself."""
import graphlib
import subprocess

import pytest

from harness import MEMCACHED


def symbols(archive):
    """For each member: the names that it defines, and those that it uses."""
    listing = subprocess.run(["gcc-nm", "--print-file-name", "--portability", "--extern-only",
                              archive], check=True, capture_output=True, text=True).stdout
    defined, used = {}, {}
    for line in listing.splitlines():
        member, name, kind = line.split()[:3]
        if kind == "U":
            used.setdefault(member, set()).add(name)
        else:
            defined[name] = member
    return defined, used


def test_the_engines_files_form_no_circle():
    archive = MEMCACHED.with_name("libengine.a")
    if not archive.exists():
        pytest.skip("needs the build folder")
    defined, used = symbols(archive)
    calls = {member: {defined[name] for name in names if name in defined}
             for member, names in used.items()}
    assert any("entry.o" in callee for callees in calls.values() for callee in callees)
    graphlib.TopologicalSorter(calls).prepare()

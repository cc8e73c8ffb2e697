"""Real records, as applications serialise them. As a program, writes one set to standard output.

The JSON and PHP records are the entries of Debian's package index. The HTML is the Python manual
(Python Software Foundation), cut into fragments. Both are read from this machine.
"""

import argparse
import json
import random
import struct
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from figures import Failure
from server import find_program, run

Record = dict[str, str | int]

MANUAL = Path("/usr/share/doc/python3-doc/html")
# People's addresses, and checksums, which an application would not keep in a cached record.
FIELDS_LEFT_OUT = ("Maintainer", "Original-Maintainer", "SHA256", "Description-md5")
FRAGMENT_BYTES = (1 << 10, 1 << 14)


def packages() -> Iterator[Record]:
    index = run([find_program("apt-cache", "these rows need Debian or Ubuntu"), "dumpavail"])
    if not index.strip():
        raise Failure("the package index is empty: run apt-get update")
    for entry in index.decode(errors="replace").replace("\n ", " ").strip().split("\n\n"):
        record: Record = {}
        for line in entry.splitlines():
            name, _, text = line.partition(": ")
            if name not in FIELDS_LEFT_OUT:
                record[name.lower()] = int(text) if text.isdecimal() else text
        yield record


def json_objects() -> Iterator[bytes]:
    return (json.dumps(record, separators=(",", ":")).encode() for record in packages())


def php_serialize(value: Record | str | int) -> bytes:
    if isinstance(value, dict):
        members = b"".join(php_serialize(part) for member in value.items() for part in member)
        return b'O:8:"stdClass":%d:{%b}' % (len(value), members)
    if isinstance(value, int):
        return b"i:%d;" % value
    return b's:%d:"%b";' % (len(value.encode()), value.encode())


def php_objects() -> Iterator[bytes]:
    return map(php_serialize, packages())


def html_fragments() -> Iterator[bytes]:
    """Whole lines, with as many fragments in each doubling of the length. Indexes are left out."""
    pages = sorted(page for page in MANUAL.rglob("*.html") if not page.name.startswith("genindex"))
    if not pages:
        raise Failure(f"{MANUAL} is missing: install python3-doc")
    rng, (shortest, longest) = random.Random(1), FRAGMENT_BYTES
    for page in filter(Path.is_file, pages):
        with page.open("rb") as lines:
            while fragment := lines.readlines(int(shortest * (longest / shortest) ** rng.random())):
                yield b"".join(fragment)


def noise() -> Iterator[bytes]:
    """As from a client that compresses or encrypts."""
    rng = random.Random(1)
    return (rng.randbytes(rng.randint(100, 1000)) for _ in range(60_000))


def mixture() -> Iterator[bytes]:
    for values in json_objects, php_objects, html_fragments, noise:
        yield from values()


SETS: dict[str, Callable[[], Iterator[bytes]]] = {
    "json": json_objects, "php": php_objects, "html": html_fragments, "noise": noise,
    "mixture": mixture}


def encode(name: str) -> bytes:
    """The distinct values of a set, in the form that --values of load and replay reads."""
    return b"".join(struct.pack("<I", len(value)) + value for value in dict.fromkeys(SETS[name]()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=SETS)
    try:
        sys.stdout.buffer.write(encode(parser.parse_args().name))
    except Failure as failure:
        sys.exit(str(failure))


if __name__ == "__main__":
    main()

"""Sends the same seeded, well-formed requests to our daemon and to the original memcached.

The replies must be the same, but for these allowed differences:

1. CAS values are the server's choice. They are compared by order of first appearance.
2. The two clocks do not tick together. TTLs are whole thousands, and are compared rounded.
3. The original pads a counter that got shorter with blanks. It is then stored anew on both.

The requests leave out what Debian's 1.6.18 lacks (E, mg C, ms N, ms s, md x, ma N q), and what
depends on whether the original changes a counter in place (mg h, mg l, ma T, stale counters).
The transcripts cover those.
"""
import base64
import random
import re
import struct
from collections import defaultdict
from typing import Callable, NamedTuple

import pytest

from harness import Op, packet

REQUESTS = 3000
COUNTERS = ["n1", "n2", "n3"]
TEXTS = ["a", "b:2", "é", "k" * 180]
KEYS = COUNTERS + TEXTS
UNUSED_CAS = 1 << 60


class Request(NamedTuple):
    key: str
    encode: Callable  # Gives the bytes for one server, from a CAS that this server gave the key.
    is_binary: bool = False


class Requests(random.Random):
    """Each public method makes one random request."""

    def _maybe(self, *words):
        return [word for word in words if self.random() < 0.4]

    def _ttl(self, *unusual):
        return self.choice([0, 0, 1000, 5000, 2592000, *unusual])

    def _flags(self):
        return self.choice([0, 0, 1, 65536, 2**32 - 1])

    def _number(self):
        return self.choice([0, 1, 9, self.randrange(1000), 2**32, 2**63 - 1])

    def _value(self, key):
        if key in COUNTERS and self.random() < 0.9:
            return str(self._number())
        size = self.choice([0, 1, 10, 100, 1000, 20000])
        return ("".join(self.choices("abcdefg", k=11)) * size)[:self.randint(size // 2, size)]

    def _text(self, key, *words, value=None):
        text = " ".join(map(str, words)) + "\r\n" + ("" if value is None else value + "\r\n")
        return Request(key, lambda cas: text.replace("<cas>", str(cas)).encode())

    def _meta(self, verb, key, changes, reports, value=None):
        reports += self._maybe("k", f"O{self.randrange(100)}")
        self.shuffle(reports)
        name = key
        if "k" not in reports and verb in ("mg", "md") and not changes and self.random() < 0.3:
            name, changes = base64.b64encode(key.encode()).decode(), ["b"]
        size = [] if value is None else [len(value)]
        return self._text(key, verb, name, *size, *changes, *reports, value=value)

    def _binary(self, opcodes, key, extras=b"", value="", may_compare=True):
        opcode, opaque = self.choice(opcodes), self.getrandbits(32)
        compares = may_compare and self.random() < 0.3
        return Request(key, lambda cas: packet(opcode, key, extras, value, cas * compares, opaque),
                       is_binary=True)

    def text_store(self):
        verb = self.choice(["set", "set", "add", "replace", "append", "prepend", "cas"])
        value = self._value(key := self.choice(KEYS))
        return self._text(key, verb, key, self._flags(), self._ttl(-1), len(value),
                          *["<cas>"] * (verb == "cas"), *self._maybe("noreply"), value=value)

    def text_get(self):
        verb = self.choice(["get", "gets", f"gat {self._ttl()}", f"gats {self._ttl()}"])
        keys = self.choices(KEYS, k=self.randint(1, 5))
        return self._text(keys[0], verb, *keys)

    def text_change(self):
        key, counter = self.choice(KEYS), self.choice(COUNTERS)
        verb, key, *arguments = self.choice([
            ("delete", key), ("touch", key, self._ttl(-1)),
            ("incr", counter, self._number()), ("decr", counter, self._number())])
        return self._text(key, verb, key, *arguments, *self._maybe("noreply"))

    def meta_get(self):
        key = self.choice(KEYS)
        changes = self._maybe(f"T{self._ttl()}")
        if key in TEXTS and not changes:
            changes = self._maybe("N1000", "R3000")
        return self._meta("mg", key, changes, self._maybe(*"cfqstuv"))

    def meta_set(self):
        key, mode = self.choice(KEYS), self.choice("SSERAP")
        changes = [f"M{mode}", *self._maybe(f"T{self._ttl(-1)}", f"F{self._flags()}")]
        if mode != "E" and self.random() < 0.4:
            changes += ["C<cas>", *self._maybe("I") * (key in TEXTS and mode == "S")]
        return self._meta("ms", key, changes, self._maybe(*"cq"), self._value(key))

    def meta_delete(self):
        key, changes = self.choice(KEYS), self._maybe("C<cas>")
        if key in TEXTS and self.random() < 0.6:
            changes += ["I", *self._maybe(f"T{self._ttl()}")]
        return self._meta("md", key, changes, self._maybe("q"))

    def meta_arithmetic(self):
        changes = self._maybe(f"M{self.choice('I+D-')}", f"D{self._number()}", "C<cas>")
        changes += self.choice([[], ["q"], [f"N{self._ttl()}", f"J{self._number()}"]])
        reports = self._maybe(*"ct") + self._maybe("v") * ("q" not in changes)
        return self._meta("ma", self.choice(COUNTERS), changes, reports)

    def binary_store(self):
        value = self._value(key := self.choice(KEYS))
        if self.random() < 0.3:
            return self._binary([Op.APPEND, Op.APPENDQ, Op.PREPEND, Op.PREPENDQ], key, value=value)
        return self._binary([Op.SET, Op.SETQ, Op.ADD, Op.ADDQ, Op.REPLACE, Op.REPLACEQ], key,
                            struct.pack(">II", self._flags(), self._ttl()), value)

    def binary_get(self):
        opcodes, extras = self.choice([
            ([Op.GET, Op.GETQ, Op.GETK, Op.GETKQ], b""),
            ([Op.TOUCH, Op.GAT, Op.GATQ, Op.GATK, Op.GATKQ], struct.pack(">I", self._ttl()))])
        return self._binary(opcodes, self.choice(KEYS), extras, may_compare=False)

    def binary_change(self):
        if self.random() < 0.3:
            return self._binary([Op.DELETE, Op.DELETEQ], self.choice(KEYS))
        extras = struct.pack(">QQI", self._number(), self._number(), self._ttl(2**32 - 1))
        return self._binary([Op.INCR, Op.INCRQ, Op.DECR, Op.DECRQ], self.choice(COUNTERS), extras)

    def any(self):
        if self.random() < 0.005:
            return self._text(KEYS[0], "flush_all")
        return self.choice([
            self.text_store, self.text_get, self.text_change, self.meta_get, self.meta_set,
            self.meta_delete, self.meta_arithmetic, self.binary_store, self.binary_get,
            self.binary_change])()


class Side:
    """One of the two servers. Its replies come out with the allowed differences removed."""

    def __init__(self, daemon):
        self.text, self.binary = daemon.connect(), daemon.connect()
        self.cas_seen = defaultdict(lambda: [UNUSED_CAS, UNUSED_CAS])

    def rank(self, key, cas):
        seen = self.cas_seen[key]
        if cas and cas not in seen:
            seen.append(cas)
        return cas and seen.index(cas)

    def exchange(self, request, cas_age):
        """A no-op follows the request, since the request may draw no reply."""
        data = request.encode(self.cas_seen[request.key][-1 - cas_age])
        if request.is_binary:
            self.binary.send(data + packet(Op.NOOP))
            return [reply._replace(cas=self.rank(request.key, reply.cas)) for reply in
                    iter(self.binary.reply, (Op.NOOP, 0, 0, 0, b"", b"", b""))]
        self.text.send(data + b"mn\r\n")
        return [self.normalise(line.decode(), request.key) for line in iter(self.text.line, b"MN")]

    def normalise(self, line, key):
        if found := re.fullmatch(r"(VALUE (\S+) \d+ \d+) (\d+)", line):
            return f"{found[1]} {self.rank(found[2], int(found[3]))}"
        line = re.sub(r" c(\d+)", lambda cas: f" c{self.rank(key, int(cas[1]))}", line)
        return re.sub(r" t(\d+)", lambda ttl: f" t{round(int(ttl[1]), -3)}", line)


def remove_padding(key, ours, stock):
    if (value := stock.text.get(key)) and value.endswith(b" "):
        assert ours.text.get(key).rstrip() == value.rstrip()
        for side in ours, stock:
            side.text.set(key, value.rstrip())


@pytest.mark.parametrize("seed", range(4))
def test_replies_match_the_original(daemon, start_stock, seed):
    ours, stock, requests = Side(daemon), Side(start_stock()), Requests(seed)
    history = defaultdict(list)
    for _ in range(REQUESTS):
        request, cas_age = requests.any(), requests.choice([0, 0, 1])
        history[request.key].append(request.encode(cas_age + 1)[:80])
        assert ours.exchange(request, cas_age) == stock.exchange(request, cas_age), (
            "\n".join(map(str, ["The last requests for this key:", *history[request.key][-6:]])))
        if request.key in COUNTERS:
            remove_padding(request.key, ours, stock)

"""Moves fuzz inputs between libFuzzer's folders, a file each, and corpus/, a line each.

    corpus.py seed TARGET FOLDER    fill the folder from the transcripts and the committed corpus
    corpus.py keep TARGET FOLDER    add the folder's inputs to the committed corpus
"""
import hashlib
import re
import string
import sys
from pathlib import Path
from urllib.parse import quote_from_bytes, unquote_to_bytes

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from test_transcripts import TRANSCRIPTS, duration, hex_parts, text_parts  # noqa: E402

CORPUS = Path(__file__).with_name("corpus")
CUT, REPEAT, ADVANCE, STEP_WALL, RECONNECT = range(5)  # As in session.c.
SEED_BYTES_MAX = 4000
WITH_LOGIN, WITH_GRANTS = b"\5\0", b"\6\0"
OTHER_SEEDS = {
    "text": [WITH_LOGIN + b"get k\r\nset a 0 0 10\r\nada secret\r\nget k\r\n",
             WITH_GRANTS + b"set a 0 0 10\r\nada secret\r\nset k 0 0 1\r\nv\r\nset r 0 0 1\r\nv\r\n"
             b"get k r x k\r\nms eA== 1 b\r\nv\r\nmg r N1\r\nflush_all\r\nstats slowlog\r\n",
             b"\4\0set a:b 0 0 1\r\nv\r\nstats detail dump\r\nstats sizes\r\nstats slabs\r\n"
             b"stats items\r\nstats settings\r\nstats conns\r\nstats cachedump 1 0\r\n"
             b"lru_crawler metadump all\r\nlru_crawler mgdump hash\r\ncache_memlimit 2\r\n"
             b"flush_prefix a\r\nrefresh_certs\r\nhelp\r\nwatch fetchers mutations\r\n"],
    "binary": [WITH_LOGIN + b"\x80\x21\0\5\0\0\0\0\0\0\0\x10" + bytes(12) + b"PLAIN\0ada\0secret"],
    "udp": [b"\1\2\0\0\0\1\0\0get k\r\n", b"\1\2\0\1\0\2\0\0", b"\0\0\0\0\0\1\0\0" + b"v" * 3000],
    "passwords": [b"ada:secret\n", b"\xef\xbb\xbfada:a:b\r\n\r\n bob : c d \r\nada:e"],
    "options": [b"-m\n1g\n-I\n2m\n-vv\n-l\n::1\n-l\nb\n-U\n0\n-a\n700\n-D\n:\n-B\nascii", b"-h",
                b"-p\n1\n--config\n# a\r\n-d\nlogfile /a\n-m 64\n-s 'a b' -P \"c\\\"\" # d\n",
                b"--port=1\n-o\nno_modern,idle_timeout=5,ssl_min_version=tlsv1.3,ext_path=a"],
}


def action(kind, amount=0):
    return b"\xfe\xfd" + bytes([kind, min(round(amount), 255) % 256])


def shorten(run):
    """A long run of one byte, as REPEAT actions."""
    left, text = len(run[0]) - 1, run[1]
    while left > 8:
        amount = min(int((left * 16) ** (1 / 3)), 255)
        text += action(REPEAT, amount)
        left -= amount ** 3 // 16
    return text + run[1] * left


def encode(line):
    mark, _, text = line.partition(" ")
    if mark in (">", ">>", ">x"):
        parts = hex_parts(text) if mark == ">x" else text_parts(text + r"\r\n" * (mark == ">"))
        number = (1).to_bytes(8, "big") if mark == ">x" else b"1"
        data = b"".join(part if isinstance(part, bytes) else number for part in parts)
        return re.sub(rb"(?s)(.)\1{40,}", shorten, data)
    if line.startswith("! advance"):
        return action(ADVANCE, (duration(text.split()[1]) * 1000) ** (1 / 4) + 0.5)
    if line.startswith("! step-wall"):
        return action(STEP_WALL, -15 if duration(text.split()[1]) < 0 else 15)
    return action(RECONNECT) if line == "! connect" else b""


def transcript_seeds(target):
    for path in TRANSCRIPTS:
        kind = path.stem.split("-")[0]
        if target == (kind if kind in ("meta", "binary") else "text"):
            text = path.read_text()
            sent = b"".join(map(encode, text.splitlines()))
            for read_size in 0, 3:
                yield bytes(["-I " in text, read_size]) + sent[:SEED_BYTES_MAX]


def committed(target):
    path = CORPUS / f"{target}.txt"
    return list(map(unquote_to_bytes, path.read_text().splitlines())) if path.exists() else []


def seed(target, folder):
    folder.mkdir(parents=True, exist_ok=True)
    for data in [*transcript_seeds(target), *OTHER_SEEDS.get(target, []), *committed(target)]:
        (folder / hashlib.sha1(data).hexdigest()).write_bytes(data)


def keep(target, folder):
    inputs = {*committed(target), *(path.read_bytes() for path in folder.iterdir())}
    lines = sorted(quote_from_bytes(data, string.punctuation.replace("%", "")) for data in inputs)
    (CORPUS / f"{target}.txt").write_text("".join(f"{line}\n" for line in lines))


if __name__ == "__main__":
    {"seed": seed, "keep": keep}[sys.argv[1]](sys.argv[2], Path(sys.argv[3]))

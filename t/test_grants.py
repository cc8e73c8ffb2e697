"""--grant: every command and every report keeps a user to the keys that were granted."""
import base64
import os
import random
import re
import signal
import socket
import struct

import pytest

from harness import KB, MB, Op, packet, store_request, wait_until
from test_command_line import refusal
from test_login import REFUSED, plain, sasl_folder  # noqa: F401

DENIED = b"CLIENT_ERROR access denied"
GRANTS = ["boss=admin", "viewer=read", "editor=write", "ada=write:own:", "ada=read:shared:",
          "reader=read:own:", "chief=admin:own:"]
USERS = ["boss", "viewer", "editor", "ada", "reader", "chief", "guest"]

# Who may run a command on a key that begins with own:, or on the server.
EVERYONE = set(USERS)
READERS = EVERYONE - {"guest"}
WRITERS = {"boss", "editor", "ada", "chief"}
ADMINS = {"boss"}

TEXT_COMMANDS = [
    (EVERYONE, ["version", "help", "mn", "quit"]),
    (READERS, ["get KEY", "gets KEY", "mg KEY v", "mg BASE64 b v", "me KEY", "me BASE64 b",
               "stats", "stats settings", "stats items", "stats slabs", "stats sizes",
               "stats sizing", "stats reserves", "stats extstore", "stats hotkeys", "stats latency",
               "stats slowlog", "stats detail dump",
               "stats cachedump 1 0", "lru_crawler metadump all", "lru_crawler mgdump all",
               "watch", "watch mutations changes"]),
    (WRITERS, [*(f"{verb} KEY 0 0 1\r\n1" for verb in "set add replace append prepend".split()),
               "cas KEY 0 0 1 1\r\n1", "delete KEY", "touch KEY 1", "incr KEY 1", "decr KEY 1",
               "gat 1 KEY", "gats 1 KEY", "mg KEY T1", "mg KEY N1", "mg KEY R1", "ms KEY 1\r\n1",
               "ms BASE64 1 b\r\n1", "md KEY", "md BASE64 b", "ma KEY", "ma BASE64 b",
               "flush_prefix KEY"]),
    (ADMINS, ["flush_all", "verbosity 0", "cache_memlimit 64", "shutdown", "refresh_certs",
              "slabs automove 1", "lru mode flat", "extstore item_size 1", "lru_crawler crawl all",
              "lru_crawler enable", "stats reset", "stats conns", "stats detail on",
              "stats detail off", "stats no-such-report", "watch connevents"]),
]

STORE, ARITH, EXPIRY = bytes(8), struct.pack(">QQI", 1, 0, 0), bytes(4)
OPCODES = [  # with their keys and extras
    (EVERYONE, [Op.NOOP, Op.VERSION, Op.SASL_LIST, Op.QUIT, Op.QUITQ], "", b""),
    (READERS, [Op.GET, Op.GETQ, Op.GETK, Op.GETKQ], "KEY", b""),
    (READERS, [Op.STAT], "", b""),
    (READERS, [Op.STAT], "detail dump", b""),
    (WRITERS, [Op.SET, Op.SETQ, Op.ADD, Op.ADDQ, Op.REPLACE, Op.REPLACEQ], "KEY", STORE),
    (WRITERS, [Op.APPEND, Op.APPENDQ, Op.PREPEND, Op.PREPENDQ, Op.DELETE, Op.DELETEQ], "KEY", b""),
    (WRITERS, [Op.INCR, Op.INCRQ, Op.DECR, Op.DECRQ], "KEY", ARITH),
    (WRITERS, [Op.TOUCH, Op.GAT, Op.GATQ, Op.GATK, Op.GATKQ], "KEY", EXPIRY),
    (ADMINS, [Op.FLUSH, Op.FLUSHQ], "", b""),
    (ADMINS, [Op.STAT], "reset", b""),
    (ADMINS, [Op.STAT], " detail  on", b""),
]


def b64(key):
    return base64.b64encode(key.encode()).decode()


def grant_flags(grants):
    return [word for grant in grants for word in ("--grant", grant)]


@pytest.fixture
def passwords(tmp_path):
    (path := tmp_path / "passwords").write_text("".join(f"{user}:secret\n" for user in USERS))
    return path


@pytest.fixture
def start_shared(start, passwords):
    return lambda *flags, **options: start("-Y", passwords, *grant_flags(GRANTS), *flags, **options)


@pytest.fixture
def daemon(start_shared):
    return start_shared()


def log_in(daemon, user):
    client = daemon.connect()
    assert client.set("auth", f"{user} secret") == b"STORED"
    return client


def log_in_binary(daemon, user):
    client = daemon.connect()
    assert plain(client, user) == 0
    return client


def keys_and_users(allowed, takes_key):
    """Each key to try a command on, with those who may run it there."""
    yield "own:k", allowed
    if takes_key:
        yield "other:k", allowed & {"boss", "viewer", "editor"}
        yield "own", allowed & {"boss", "viewer", "editor"}


def last_words(client, request):
    """All that the server says to a request after which the client stops sending."""
    with client:
        client.send(request)
        client.sock.shutdown(socket.SHUT_WR)
        return client.read_to_end()


def test_every_text_command_is_for_those_who_were_granted_it(daemon):
    boss = log_in(daemon, "boss")
    boss.send("help\r\n")
    assert {line.split()[0].decode() for line in boss.lines()} == {
        command.split()[0] for _, commands in TEXT_COMMANDS for command in commands}
    for users, commands in TEXT_COMMANDS:
        for command in commands:
            for key, allowed in keys_and_users(users, re.search("KEY|BASE64", command)):
                line = command.replace("KEY", key).replace("BASE64", b64(key))
                for user in USERS:
                    reply = last_words(log_in(daemon, user), f"{line}\r\nmn\r\n")
                    in_step = re.fullmatch(DENIED + b"[^\n]*\r\nMN\r\n", reply)
                    assert DENIED not in reply if user in allowed else in_step, (user, line, reply)


def test_every_opcode_is_for_those_who_were_granted_it(daemon):
    assert {opcode for _, opcodes, _, _ in OPCODES for opcode in opcodes} == (
        set(Op) - {Op.SASL_AUTH, Op.SASL_STEP})
    for users, opcodes, subject, extras in OPCODES:
        for key, allowed in keys_and_users(users, subject == "KEY"):
            for opcode, user in ((opcode, user) for opcode in opcodes for user in USERS):
                request = packet(opcode, subject.replace("KEY", key), extras)
                with log_in_binary(daemon, user) as client:
                    if user in allowed:
                        assert b"denied" not in last_words(client, request), (user, opcode, key)
                        continue
                    client.send(request + packet(Op.NOOP))
                    replies = [client.reply()[:2] for _ in range(2)]
                    assert replies == [(opcode, REFUSED), (Op.NOOP, 0)], (user, key)
    guest = log_in_binary(daemon, "guest")
    assert {guest.call(opcode).status for opcode in set(range(256)) - set(Op)} == {0x81}


def test_a_refusal_says_what_is_missing_and_is_counted(daemon):
    ada = log_in(daemon, "ada")
    assert ada.set("shared:k", "v") == DENIED + b": needs the write role on this key"
    assert ada.ask("flush_all") == DENIED + b": needs the admin role on the whole server"
    assert ada.stats()["access_denials"] == 2
    wait_until(lambda: re.search(r"audit: denied set key=shared:k client=\S+ user=ada\n",
                                 daemon.stderr))


def test_a_base64_key_counts_as_what_it_stands_for(start, passwords):
    daemon = start("-Y", passwords, "--grant", "ada=write:b3du")
    ada = log_in(daemon, "ada")
    assert b64("own:k").startswith("b3du")
    assert ada.ask(f"mg {b64('own:k')} v") == b"EN"
    for command in "mg {} v b", "md {} b", "ma {} b", "me {} b", "ms {} 1 b\r\n1":
        assert ada.ask(command.format(b64("own:k"))).startswith(DENIED)


def test_a_get_with_one_foreign_key_is_refused_whole(daemon):
    ada = log_in(daemon, "ada")
    ada.set("own:k", "v")
    own = " own:k" * 100
    for line in f"get other:k{own}", f"get{own} other:k{own}", f"gat 5{own} shared:k":
        assert ada.ask(line).startswith(DENIED)
        assert ada.ask("mg own:k t") == b"HD t-1"
    # A line of over 64 KB is served as it arrives, so its error comes after the earlier values.
    ada.send("get own:k" + " own:absent" * 20_000 + " other:k" + own + "\r\nmn\r\n")
    assert [ada.line(), ada.line()] == [b"VALUE own:k 0 1", b"v"]
    assert ada.line().startswith(DENIED) and ada.line() == b"MN"


@pytest.mark.parametrize("size", [1, 500 * KB, 3 * MB])
def test_a_refused_value_is_passed_over_and_changes_nothing(daemon, size):
    boss, ada, binary = log_in(daemon, "boss"), log_in(daemon, "ada"), log_in_binary(daemon, "ada")
    boss.set("other:k", "kept")
    value = (b"\r\nset own:k 0 0 1\r\nx" * size)[:size]
    for request in store_request("other:k", value), b"ms other:k %d q\r\n%b\r\n" % (size, value):
        ada.send(request[:-2])
        assert ada.line().startswith(DENIED)  # The value is not waited for, and so not kept.
        assert ada.ask("\r\nmn") == b"MN"
    ada.send(store_request("other:k", value, noreply=True))
    assert ada.ask("mg own:k") == b"EN"
    request = packet(Op.SETQ, "other:k", STORE, value)
    binary.send(request[:-1])
    assert binary.reply().status == REFUSED
    binary.send(request[-1:])
    assert binary.call(Op.NOOP).status == 0
    assert boss.get("other:k") == b"kept"


def test_a_reader_does_not_take_the_turn_to_refresh_an_item(daemon):
    ada, reader = log_in(daemon, "ada"), log_in(daemon, "reader")
    ada.set("own:k", "v")
    ada.ask("md own:k I")
    assert [reader.ask("mg own:k"), ada.ask("mg own:k")] == [b"HD X", b"HD X W"]


def test_reports_show_only_what_a_user_may_read(start_shared):
    daemon = start_shared("-D", ":", "--slow-time", 0, *(
        f"--reserve={name}:=1m" for name in ("own", "shared", "hidden")))
    boss = log_in(daemon, "boss")
    boss.set_many([("own:k", "v"), ("shared:k", "v"), ("hidden:k", "v")])
    for _ in range(10):
        boss.get_many(["own:k", "shared:k", "hidden:k"] * 300)
    for key in "own:k", "shared:k", "hidden:k":
        wait_until(lambda: boss.get(key) and key in str(boss.stats("slowlog")))
    for command in ["stats hotkeys", "stats slowlog", "stats detail dump", "stats cachedump 1 0",
                    "stats reserves", "lru_crawler metadump all", "lru_crawler mgdump all"]:
        for user, seen in ("viewer", 3), ("ada", 2), ("reader", 1):
            client = log_in(daemon, user)
            client.send(command + "\r\n")
            report = b" ".join(client.lines(b"EN" if "mgdump" in command else b"END"))
            assert [name in report for name in (b"own", b"shared", b"hidden")] == [
                rank < seen for rank in range(3)], (user, command)
    for subject in "hotkeys", "slowlog", "detail dump":
        report = last_words(log_in_binary(daemon, "ada"), packet(Op.STAT, subject))
        assert b"shared" in report and b"hidden" not in report, subject
    assert "shared" not in str(log_in(daemon, "reader").stats("settings"))


def test_a_watcher_hears_only_of_keys_that_it_may_read(start_shared):
    daemon = start_shared("-m", 8)
    boss, watcher = log_in(daemon, "boss"), log_in(daemon, "reader")
    assert watcher.ask("watch fetchers mutations deletions evictions changes") == b"OK"
    boss.set_many((f"hidden:{number}", os.urandom(100 * KB)) for number in range(150))
    assert boss.stats()["evictions"] > 0
    boss.get("hidden:149")
    for command in "delete hidden:149", "flush_prefix hidden:", "flush_prefix o", "delete own:k":
        boss.ask(command)
    lines = [watcher.line()]
    while b"type=changed key=own%3Ak" not in lines[-1]:
        lines.append(watcher.line())
    assert b"type=flushed_prefix prefix=o" in lines[0]  # It took this user's keys too.
    assert not any(b"hidden" in line for line in lines)


@pytest.mark.slow
@pytest.mark.parametrize("prefix, is_shared", [("app:", True), ("app:b:", False)])
def test_a_compression_dictionary_serves_one_team_alone(start, passwords, prefix, is_shared):
    """Otherwise the size of a compressed guess would tell what another team has stored."""
    def is_small(key):
        boss.set(key, record % 0)
        with_it = boss.stats()["bytes"]
        return boss.ask(f"md {key}") == b"HD" and 0 < with_it - boss.stats()["bytes"] < 300

    def work_until_small(guess):
        for _ in range(10):
            keys = [f"app:a:{rng.randrange(20_000)}" for _ in range(200)]
            found = boss.get_many(keys)
            boss.set_many((key, record % rng.random()) for key in keys if key.encode() not in found)
        return is_small(guess)

    rng = random.Random(1)
    record = b'{"secret": "%b", "id": %%f}' % base64.b64encode(rng.randbytes(600))
    grants = grant_flags(["boss=admin", f"reader=write:{prefix}"])
    boss = log_in(start("-Y", passwords, "-m", 8, *grants), "boss")
    if boss.stats("settings")["compress"] == "off":
        pytest.skip("built without compression")
    wait_until(lambda: work_until_small("app:b:guess" if is_shared else "app:a:guess"))
    assert is_shared or not any(is_small("app:b:guess") for _ in range(5))


def test_a_flush_of_a_prefix_stays_within_the_grant(daemon):
    boss, ada = log_in(daemon, "boss"), log_in(daemon, "ada")
    boss.set_many([("own:k", "v"), ("owner", "v")])
    assert ada.ask("flush_prefix own").startswith(DENIED)
    assert ada.ask("flush_prefix own:") == b"DELETED 1"
    assert boss.get("owner") == b"v"


def test_a_second_login_takes_the_second_users_rights(daemon):
    client = log_in_binary(daemon, "boss")
    client.send(packet(Op.SASL_AUTH, "PLAIN", value="boss\0ada\0secret")
                + packet(Op.SET, "other:k", STORE, "v") + packet(Op.SET, "own:k", STORE, "v")
                + packet(Op.SASL_AUTH, "PLAIN", value="\0boss\0secret")
                + packet(Op.SET, "other:k", STORE, "v") + packet(Op.GET, "other:k"))
    replies = [client.reply() for _ in range(6)]
    assert [reply.status for reply in replies] == [0, REFUSED, 0, 0, 0, 0]
    assert replies[-1].value == b"v"


@pytest.mark.parametrize("realm", ["", "@" + socket.gethostname()])
def test_grants_name_the_users_of_cyrus(start, sasl_folder, realm):  # noqa: F811
    daemon = start("-S", "--grant", f"ada{realm}=read:own:", env={"SASL_CONF_PATH": sasl_folder})
    client = log_in_binary(daemon, "ada")
    assert [client.call(Op.GET, key).status for key in ("own:k", "other:k")] == [1, REFUSED]


def test_a_reload_reaches_open_connections(start, passwords, tmp_path):
    def configure(*grants):
        config.write_text("".join(f"--grant {grant}\n" for grant in ["boss=admin", *grants]))

    config = tmp_path / "memcached.conf"
    configure("ada=write:a:")
    daemon = start("-Y", passwords, "--config", config)
    boss, ada, uploader, watcher = (log_in(daemon, user) for user in ["boss"] + ["ada"] * 3)
    assert watcher.ask("watch mutations") == b"OK"
    upload = store_request("a:large", bytes(900 * KB))
    uploader.send(upload[:500 * KB])
    wait_until(lambda: boss.stats()["bytes_read"] > 500 * KB)
    configure("ada=write:b:")
    daemon.process.send_signal(signal.SIGHUP)
    wait_until(lambda: ada.ask("mg a:k").startswith(DENIED))
    uploader.send(upload[500 * KB:])
    assert uploader.line().startswith(DENIED) and uploader.ask("mn") == b"MN"
    assert boss.set("a:k", "v") == ada.set("b:k", "v") == b"STORED"
    assert b"key=b%3Ak" in watcher.line()
    assert boss.get("a:large") is None


@pytest.mark.parametrize("grant, cause", [
    ("ada", "USER=ROLE"), ("ada=owner", "read, write or admin"), ("ada=read:", "empty"),
    ("ada=read:user:*", "not a pattern")])
def test_a_bad_grant_stops_the_start(passwords, grant, cause):
    message = refusal("-Y", passwords, "--grant", grant)
    assert grant in message and cause in message


def test_grants_need_a_login():
    assert "-Y or -S" in refusal("--grant", "ada=read")

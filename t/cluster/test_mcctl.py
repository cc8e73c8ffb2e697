"""mcctl's command line, its ways to connect, and what it shows on a terminal."""
import re
import socket

import pytest

from harness import HOST, ROOT, free_port, run, wait_until
from cluster.pools import MCCTL, failure, listing, mcctl, needs_mcctl, report

pytestmark = needs_mcctl

LOCATE = ["locate", "--placement", "ketama", "--servers"]


@pytest.mark.parametrize("words, cause", [
    ([], "name a command"),
    (["move"], "'move' is not a command"),
    (["locate", "--servers", "a:1"], "needs --placement"),
    (["locate", "--servers", "a:1", "--placement", "ring"], "'ring' is not a placement"),
    ([*LOCATE, "a:1", "--once"], "does not take --once"),
    ([*LOCATE, "a:1", "k" * 251], "251 bytes"),
    ([*LOCATE, "a:1,b"], "'b'"),
    ([*LOCATE, "a:1,b:65536"], "'b:65536'"),
    ([*LOCATE, "a:1:0"], "weight"),
    ([*LOCATE, "a:1:2:3"], "'a:1:2:3'"),
    ([*LOCATE, ":1"], "':1'"),
    ([*LOCATE, "[::1:1"], "'[::1:1'"),
    ([*LOCATE, "a:1,,b:1"], "entry 2 is empty"),
    ([*LOCATE, "a:1,"], "entry 2 is empty"),
    ([*LOCATE, "a\tb:1"], "'a?b:1'"),
    ([*LOCATE, "a:1,a:1:2"], "a:1 is in it twice"),
    ([*LOCATE, "@/absent"], "cannot read /absent"),
    ([*LOCATE, "@/dev/null"], "names no server"),
    (["ping", "--timeout", "0"], "--timeout needs a number of seconds"),
    (["ping", "--timeout", "1s"], "--timeout needs a number of seconds"),
    (["stats", "items\r\nflush_all", "--servers=/a"], "bad group"),
    (["get", "key", "--servers=/a,/b"], "needs --placement"),
    (["get", "a b" * 70, "--servers=/a"], "186 bytes"),
    (["set", "key", "v", "--ttl=1800000000", "--servers=/a"], "not a date"),
    (["flush", "--servers=/a"], "needs --prefix"),
    (["flush", "--prefix=", "--servers=/a"], "would delete every key"),
    (["rebalance", "--misplaced=move"], "needs keep or delete"),
    (["copy", "/a"], "needs SOURCE TARGET"),
    (["copy", "/a", "/a"], "both source and target"),
    (["copy", "/a", "/b", "--rate", "fast"], "--rate needs a whole number"),
    (["rebalance", "--from=/a", "--to=/b", "--placement=ketama", "--replicas=1"], "2 servers"),
    (["rebalance", "--from=/a", "--to=/a,/b", "--placement=time33", "--replicas=1"], "has none"),
])
def test_a_mistake_is_named(words, cause):
    assert cause in failure(*words)


def test_lists_and_keys_are_read_as_people_type_them():
    clean = mcctl(*LOCATE, "a:1,[::1]:2,/run/c.sock:3", "one", "two", "three").stdout
    assert re.fullmatch(r"(\w+ (a:1|\[::1\]:2|/run/c.sock)\n){3}", clean)
    typed = mcctl("locate", "--placement", "Ketama", "--servers", " a:1, [::1]:2 ,/run/c.sock:3",
                  input="\ufeffone\r\n\r\n two \r\nthree")
    assert typed.stdout == clean
    saved = mcctl(*LOCATE, "\ufeffa:1\r\n\r\n[::1]:2,\r\n /run/c.sock:3\r",
                  input="one\rtwo\rthree\r")
    assert saved.stdout == clean


def test_a_file_that_is_not_a_list_of_keys_is_refused():
    done = mcctl(*LOCATE, "a:1", input="one\ntwo\t2\n", check=False)
    assert done.returncode == 1 and "line 2: 'two?2' has a control byte" in done.stderr


def test_the_list_may_come_from_a_file_or_the_environment(tmp_path):
    keys = [f"key:{number}" for number in range(30)]
    clean = mcctl(*LOCATE, "a:1,b:2:3,c:3", *keys).stdout
    file = tmp_path / "pool"
    file.write_bytes("\ufeff# rack 1, row 2\r\n a:1,\r\n\r\nb:2:3  # large\r\nc:3".encode())
    assert mcctl(*LOCATE, f"@{file}", *keys).stdout == clean
    for servers in ("a:1,b:2:3,c:3", f"@{file}"):
        env = {"MCCTL_SERVERS": servers, "MCCTL_PLACEMENT": "ketama"}
        assert mcctl("locate", *keys, env=env).stdout == clean
    assert mcctl("--servers", "d:4", "locate", "key", env=env).stdout == "key d:4\n"
    file.write_text("a:1", encoding="utf-16")
    assert "save it as UTF-8" in failure(*LOCATE, f"@{file}", "key")


@pytest.mark.parametrize("line, words", [
    ("s", "stats sizing set"), ("flush --d", "--dry-run"), ("usage --d", "--depth"),
    ("--json plan --placement py", "python-memcache python-memcache-1.59 pymemcache"),
    ("get --placement = a", "auto"), ("stats sl", "slabs"), ("--auth-file s", "")])
def test_bash_completion(line, words):
    script = """source "$1"; shift; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1))
        _mcctl "$1" "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[@]}" """
    completion = ROOT / "tools/mcctl/completion/mcctl"
    assert run("bash", "-c", script, "-", completion, MCCTL, *line.split()).stdout.strip() == words


def test_locate_has_no_default_server():
    for command in ("keys", "top", "stats"):
        assert "Default: 127.0.0.1:11211." in mcctl(command, "--help").stdout
    assert "needs --servers" in failure("locate", "--placement", "ketama", "key")


def test_the_manual_covers_every_command_option_and_placement():
    usage = mcctl("--help").stdout
    manual = (ROOT / "doc/mcctl.1").read_text().replace("\\-", "-")
    placements = re.search(r"^P: (.*)\.$", usage, re.M)[1].split(", ")
    declared = {*re.findall(r"^(?:mcctl|  (?=--)) ?([\w-]+)", usage, re.M), *placements}
    assert declared == set(re.findall(r"^\.TP\n\.BI? ([a-z0-9.-]+)", manual, re.M))


def test_keys_lists_a_pool(start_either):
    servers = [start_either(), start_either()]
    servers[0].connect().set_many([("user:1", ""), ("page:100%", "")])
    servers[1].connect().set_many([("user:2", ""), ("user:\x1b[2J", "")])
    keys = ["keys", "--servers", listing(servers)]
    users = ["user:%1B[2J", "user:1", "user:2"]
    assert sorted(mcctl(*keys).stdout.split()) == ["page:100%", *users]
    assert sorted(mcctl(*keys, "--prefix", "user:").stdout.split()) == users
    assert report(*keys, "--prefix", "page:")["keys"] == [
        {"key": "page:100%25", "server": servers[0].server}]


def test_an_unreachable_server_is_named_before_anything_moves(daemon, client):
    client.set_many((f"key:{number}", "v") for number in range(100))
    absent = f"{HOST}:{free_port()}"
    for words in (["keys", "--servers", absent], ["top", "--servers", absent],
                  ["copy", absent, daemon.server],
                  ["rebalance", "--once", "--placement", "modula", "--from", daemon.server,
                   "--to", f"{daemon.server},{absent}"]):
        assert f"{absent}: cannot connect" in failure(*words)
    assert client.stats()["curr_items"] == 100


def test_a_silent_server_is_given_up():
    with socket.create_server((HOST, 0)) as silent:
        name = f"{HOST}:{silent.getsockname()[1]}"
        assert f"{name}: no answer" in failure("keys", "--servers", name, "--timeout", 0.1)


def test_one_server_under_two_names_is_refused(daemon, client):
    client.set("key", "v")
    assert "are the same server" in failure(
        "rebalance", "--once", "--placement", "ketama", "--from", daemon.server,
        "--to", f"localhost:{daemon.port}")
    assert client.get("key") == b"v"


@pytest.mark.parametrize("flag, cause", [
    ("-C", "runs without CAS"), ("-X", "cannot list its keys"), ("-W", "cannot follow")])
def test_a_server_that_cannot_take_part_is_named(start_either, flag, cause):
    source, target = start_either(flag), start_either(flag)
    message = failure("copy", source.server, target.server)
    assert re.search(f"({source.server}|{target.server}): {cause}", message)


def assert_copies_live(launch, source, target, *words):
    large = b"x" * 500000
    source.set("before", large)
    copy = launch("copy", *words).caught_up()
    source.set("after", "v")
    wait_until(lambda: target.get("after") == b"v")
    copy.finish()
    assert target.get("before") == large


def test_unix_sockets(start_either, launch, tmp_path):
    source, target = (start_either(unix=tmp_path / name) for name in "ab")
    assert_copies_live(launch, source.connect(), target.connect(), source.unix, target.unix)


def test_tls(start_either, launch, certificates):
    demand = ["-o", f"ssl_ca_cert={certificates.ca},ssl_verify_mode=2"]
    pair = [start_either(*certificates.server_flags, *demand) for _ in range(2)]
    context = certificates.client_context(with_certificate=True)
    assert_copies_live(launch, *(server.connect(context) for server in pair),
                       pair[0].server, f"localhost:{pair[1].port}", "--tls-ca", certificates.ca,
                       "--tls-cert", certificates.client_cert, "--tls-key", certificates.client_key)
    assert "TLS failed" in failure("keys", "--servers", pair[0].server, "--tls")


def test_tls_checks_the_name(start, certificates):
    name = f"127.0.0.2:{start(*certificates.server_flags, listen='127.0.0.2').port}"
    assert "mismatch" in failure("keys", "--servers", name, "--tls-ca", certificates.ca)


def test_login(start_either, launch, tmp_path):
    users, typed, wrong = (tmp_path / name for name in ("users", "typed", "wrong"))
    users.write_text("ops:se:cret\n")
    typed.write_bytes(b"\r\nops:se:cret \r\n")
    wrong.write_text("ops:guess\n")
    source, target = start_either("-Y", users), start_either()
    client = source.connect()
    assert client.set("auth", "ops se:cret") == b"STORED"
    assert_copies_live(launch, client, target.connect(), source.server, target.server,
                       "--auth-file", typed)
    assert target.stats()["curr_items"] == 2  # The password was not stored as an item.
    assert "needs a login" in failure("keys", "--servers", source.server)
    assert "refused the login" in failure("keys", "--servers", source.server, "--auth-file", wrong)


def test_copy_shows_progress_on_a_terminal(start, terminal):
    source, target = start(), start()
    source.connect().set_many((f"key:{number}", "v") for number in range(10000))
    terminal.run("copy", "--once", "--rate", 300, source.server, target.server)
    wait_until(lambda: terminal.shows(r"copying \[#+\.+\] +\d+%"))


def test_a_terminal_gets_keys_escaped(daemon, client, terminal):
    client.set("a\x9b2J%", "v")
    terminal.run("keys", "--servers", daemon.server)
    wait_until(lambda: terminal.shows("a%C2%9B2J%25\nstatus 0"))

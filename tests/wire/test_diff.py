"""`postern diff` needs only the two files, and `postern explain` agrees with its examples."""

import json

import pytest

from lab import libconfig
from lab.gateway import BINARY, assert_no_sanitizer_report
from lab.process import run

TIGHT = {
    "allow": [
        "git.example.com",
        "*.cdn.example.com",
        {"host": "api.example.com", "methods": ["POST"], "paths": ["/v1/messages"]},
        {"host": "chat.example.com", "methods": ["GET"]},
        {"host": "files.example.com", "methods": ["GET"], "paths": ["/**"]},
    ],
    "deny": ["postern.internal", {"host": "git.example.com", "paths": ["/admin/**"]}],
}
LOOSE = {
    "allow": [
        "git.example.com",
        "**.cdn.example.com",
        "http://mirror.example.com:8080",
        "tcp://db.example.com:5432",
        {"host": "api.example.com", "methods": ["POST", "PUT"], "paths": ["/v1/*", "/caf\u00e9"]},
        {"host": "chat.example.com", "methods": ["GET"], "websocket": True},
        {"host": "files.example.com", "methods": ["GET"]},
    ],
}


def postern(*arguments):
    result = run(BINARY, *arguments, check=False)
    assert_no_sanitizer_report(result.stderr)
    return result


@pytest.fixture
def write(folder):
    """Writes a file in a folder of its own. No secret that it names exists."""

    def write(name, policy, **settings):
        config = {
            "version": 1,
            "state_dir": "state",
            "secrets": {"llm": {"file": "hidden/llm.key"}},
            "policies": {"coding": policy, "offline": {}},
            "sandboxes": [{"id": "dev1", "mac": "02:00:00:00:00:10", "policy": "coding"}],
            **settings,
        }
        path = folder / name / "postern.cfg"
        path.parent.mkdir()
        path.write_text(libconfig.dumps(config))
        return path

    return write


def changes(old, new):
    return json.loads(postern("diff", old, new, "--json").stdout)["changes"]


def explain(path, method, url):
    return json.loads(postern("explain", "dev1", method, url, "--json", "-c", path).stdout)


@pytest.mark.parametrize("mode", ["enforce", "learn", "observe"])
def test_each_printed_example_is_refused_before_and_allowed_after(write, mode):
    old, new = write("old", TIGHT), write("new", {**LOOSE, "mode": mode})

    result = postern("diff", old, new)

    examples = [line.split()[2:] for line in result.stdout.splitlines() if "for example:" in line]
    assert result.returncode == 1
    assert len(examples) == len(changes(old, new)) >= 5
    for example in examples:
        assert explain(old, *example)["decision"] == "deny", example
        assert explain(new, *example)["decision"] == "allow", example


def test_the_reverse_of_a_widening_only_narrows(write):
    tight, loose = write("tight", TIGHT), write("loose", LOOSE)

    result = postern("diff", loose, tight)

    assert result.returncode == 0
    assert result.stdout.startswith("Narrower:\n  policy coding\n")
    assert result.stdout.endswith("Nothing widens.\n")
    kinds = {(change["direction"], change["kind"]) for change in changes(loose, tight)}
    assert kinds == {("narrower", kind) for kind in ("host", "method", "path", "websocket", "deny")}


def test_a_credential_has_an_example_that_newly_carries_it(write):
    binding = {"host": "git.example.com", "secret": "llm", "paths": ["/acme/**"]}
    old = write("old", {**TIGHT, "credentials": [binding]})
    new = write("new", {**TIGHT, "credentials": [{**binding, "paths": ["/acme/**", "/*.git"]}]})

    [change] = changes(old, new)

    assert (change["direction"], change["kind"]) == ("wider", "credential")
    assert "secret" not in explain(old, **change["example"])
    assert explain(new, **change["example"]).get("secret") == binding["secret"]


def test_the_same_file_in_another_folder_and_order_is_no_change(write):
    old, new = write("old", TIGHT), write("new", {**TIGHT, "allow": TIGHT["allow"][::-1]})

    result = postern("diff", old, new)

    assert (result.returncode, result.stdout) == (0, "Nothing widens or narrows.\n")
    assert json.loads(postern("diff", old, new, "--json").stdout) == {"wider": False, "changes": []}


def test_a_secrets_new_source_widens_and_is_not_shown(write):
    old, new = write("old", TIGHT), write("new", TIGHT, secrets={"llm": {"env": "HIDDEN_NAME"}})

    for result in (postern("diff", old, new), postern("diff", new, old, "--json")):
        assert result.returncode == 1
        assert "secret llm" in result.stdout
        assert "hidden" not in result.stdout.lower()


def test_a_new_secret_widens_if_reading_it_runs_a_command(write):
    def with_spare(name, spare):
        return write(name, TIGHT, secrets={"llm": {"file": "hidden/llm.key"}, "spare": spare})

    old, command = write("old", TIGHT), {"command": ["hidden"]}
    kind = {"aws": {"access_key_id": "AKID", "secret_access_key": command}}

    assert postern("diff", old, with_spare("file", {"file": "spare.key"})).returncode == 0
    for new in (with_spare("plain", command), with_spare("kind", kind)):
        result = postern("diff", old, new)

        assert (result.returncode, postern("diff", new, old).returncode) == (1, 0)
        assert "secret spare" in result.stdout
        assert "hidden" not in result.stdout


def test_a_login_to_vault_widens_though_nothing_is_bound(write):
    """It would send the file of another secret to a server of its choice."""
    vault = {"url": "https://hidden.example.com", "token": {"file": "hidden/llm.key"}}
    old, new = write("old", TIGHT), write("new", TIGHT, vault=vault)
    moved = write("moved", TIGHT, vault={**vault, "url": "https://hidden.example.org"})

    for result in (postern("diff", old, new), postern("diff", new, moved)):
        assert result.returncode == 1
        assert "vault" in result.stdout
        assert "hidden" not in result.stdout
    assert postern("diff", new, old).returncode == 0
    assert postern("diff", new, write("same", TIGHT, vault=vault)).returncode == 0


def test_text_from_a_file_cannot_steer_the_terminal(write):
    rule = {"host": "api.example.com", "paths": ["/\u009b2J"]}
    binding = {"host": "api.example.com", "secret": "llm", "basic": "\u009b2J"}
    old, new = write("old", {}), write("new", {"allow": [rule], "credentials": [binding]})

    result = postern("diff", old, new)

    assert result.returncode == 1
    assert result.stdout.isascii()


def test_a_file_that_is_missing_or_invalid_is_an_error_that_names_it(write, folder):
    good, bad = write("good", TIGHT), write("bad", {"alow": []})

    for old, new, cause in (
        (good, bad, f"postern: {bad}:"),
        (bad, good, f"postern: {bad}:"),
        (good, folder / "absent.cfg", f"cannot read {folder}/absent.cfg"),
    ):
        result = postern("diff", old, new)
        assert (result.returncode, result.stdout) == (2, "")
        assert cause in result.stderr


def test_check_proves_that_a_narrowing_narrows(write):
    coding = {"allow": ["api.example.com", {"host": "web.example.com", "narrow_to": "reading"}]}
    good, bad = (
        write(host, coding, policies={"coding": coding, "reading": {"allow": [host]}})
        for host in ("web.example.com", "paste.example.com")
    )

    result = postern("check", "-c", bad)

    assert postern("check", "-c", good).returncode == 0
    assert result.returncode == 2
    assert result.stderr.startswith(f"postern: {bad}:")
    assert "GET https://paste.example.com/" in result.stderr

"""Under `postern run` a command has its terminal, signals and exit status as if it ran directly."""

import os
import signal
import sys
from contextlib import ExitStack, contextmanager

import pytest

from lab import process
from lab.desk import POLICY, read_line
from lab.holds import Holds
from lab.http1 import AbortedError

CTRL_C, CTRL_Z = "\x03", "\x1a"
RUN = "postern run --policy coding --"
AS_A_JOB = {"start_new_session": False, "process_group": 0}  # which SIGTSTP can stop
COUNT_SIGNALS = """if True:
    import signal, sys
    watched = {signal.SIGHUP, signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGWINCH}
    signal.pthread_sigmask(signal.SIG_BLOCK, watched)
    print("ready", flush=True)
    while (number := signal.sigwait(watched)) != signal.SIGUSR1:
        print(number.name, flush=True)
    print("pending", len(signal.sigpending()))"""


@contextmanager
def login_shell(desk):
    desk.env |= {"PS1": "outer> ", "TERM": "dumb"}
    with desk.terminal("bash", "--norc", "-i") as terminal:
        terminal.expect("outer> ")
        yield terminal


def pid_of(desk, name):
    (pid,) = (pid for pid, found in desk.processes().items() if found == name)
    return pid


def await_init(desk):
    """Until it has acted on every signal."""
    pid = pid_of(desk, "postern-init")

    def is_idle():
        status = process.proc_status(pid)
        return not int(status["ShdPnd"], 16) and status["State"][0] == "S"

    process.wait_until(is_idle, "init")


def front_of(desk):
    """Not by its name, which the waker shares at first."""
    return int(process.proc_status(pid_of(desk, "postern-init"))["PPid"])


def command_of(desk):
    (pid,) = process.children(pid_of(desk, "postern-init"))
    return pid


def test_the_exit_status_is_the_commands(desk):
    (desk.work / "data").touch()
    desk.env["PATH"] += ":/root/closed"
    statuses = {
        ("sh", "-c", "exit 7"): 7,
        ("sh", "-c", "kill -TERM $$"): -signal.SIGTERM,
        ("sh", "-c", "kill -SEGV $$"): -signal.SIGSEGV,
        ("sh", "-c", "kill -KILL 0"): -signal.SIGKILL,
        ("./data",): 126,
        ("no-such-command", "--help"): 127,
    }

    assert {command: desk.run(*command).returncode for command in statuses} == statuses


def test_it_inherits_what_the_caller_set(desk):
    look = "grep -E '^(SigBlk|SigIgn|Umask)' /proc/self/status /proc/self/limits; ulimit -n; pwd"
    look += "; ls /proc/self/fd"
    desk.launcher = ["env", "--ignore-signal=HUP,CHLD", "--block-signal=USR2"]
    desk.launcher += ["prlimit", "--nofile=300:", "bash", "-c", 'umask 27; exec "$@" <&-', "bash"]

    inside, outside = desk.run("bash", "-c", look), desk.call("bash", "-c", look)

    assert (inside.returncode, inside.stdout) == (0, outside.stdout)


def test_input_flows_and_output_ends_when_the_command_closes_it(desk):
    with desk.running("echo ready; head -n 1; exec >&-; read more; exit 3") as child:
        child.stdin.write("hello\n")
        child.stdin.flush()

        assert (read_line(child), read_line(child), child.poll()) == ("hello", "", None)
        child.stdin.close()
        assert child.wait(process.PATIENCE) == 3


def test_each_signal_arrives_once(desk):
    with desk.started("postern", "run", sys.executable, "-c", COUNT_SIGNALS) as child:
        assert read_line(child) == "ready"
        for send in (os.kill, os.killpg):
            for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
                send(child.pid, number)
                assert read_line(child) == number.name
        child.send_signal(signal.SIGUSR1)

        assert (read_line(child), child.wait(process.PATIENCE)) == ("pending 0", 0)


def test_orphans_are_reaped_and_nothing_outlives_the_command(desk, origin):
    script = """(true &)
        curl -s https://api.example.com/held & echo ready; read go; ps -eo stat= | grep -c Z"""

    with desk.running(script) as child:
        held = origin.take()
        out, _ = child.communicate("\n", process.PATIENCE / 2)  # which a drain would outlast

    assert (out, desk.processes()) == ("0\n", {})
    with pytest.raises(AbortedError):
        held.stream.at_end()


@pytest.mark.parametrize("victim", ["postern", "postern-init"])
def test_a_kill_leaves_nothing_behind(desk, victim):
    with desk.running("setsid sleep 60 & echo ready; sleep 60") as child:
        os.kill(pid_of(desk, victim), signal.SIGKILL)
        child.communicate(timeout=process.PATIENCE)  # each sleep holds the pipes

    assert child.returncode == -signal.SIGKILL
    process.wait_until(lambda: not desk.processes(), "the gateway to end")


def test_a_hangup_does_not_make_its_gateway_read_a_file(desk, origin):
    with desk.running("echo ready; read go; curl -s https://api.example.com/") as child:
        os.kill(pid_of(desk, "postern-gateway"), signal.SIGHUP)
        _, err = child.communicate("\n", process.PATIENCE)

    assert (child.returncode, len(origin.visits)) == (0, 1)
    assert "reload" not in err


def test_without_its_gateway_the_command_is_cut_off(desk, origin):
    fetch = "curl -s -m 0.5 --resolve api.example.com:443:198.51.100.7 https://api.example.com/"

    with desk.running(f"{fetch.replace('0.5', '10')} >x; echo ready; read go; {fetch}") as child:
        os.kill(pid_of(desk, "postern-gateway"), signal.SIGKILL)
        process.wait_until(lambda: len(desk.processes()) == 2, "the relay to follow")
        _, err = child.communicate("\n", process.PATIENCE)

    assert child.returncode in {7, 28, 35}  # 35: the kernel had yet to close the relay's listener
    assert "has no network" in err
    assert len(origin.visits) == 1


@pytest.mark.parametrize("shell", ["bash --norc", "dash"])
def test_an_interactive_shell_has_job_control(desk, origin, shell):
    with login_shell(desk) as terminal:
        terminal.type(f"{RUN} env PS1='in''ner> ' {shell}\n")
        assert "job control" not in terminal.expect("inner> ")
        terminal.type("curl -s https://api.example.com/; echo; curl -s https://new.example.com/\n")
        terminal.expect(r"ok\s+inner> ")
        terminal.type("sh -c 'echo $((6 * 7)); exec tr a-z A-Z'\n")
        terminal.expect("42")
        terminal.type(CTRL_Z)
        terminal.expect(r"Stopped[^>]*inner> ")
        terminal.type("fg\nping\n")
        terminal.expect("PING")
        terminal.type(CTRL_C)
        terminal.expect("inner> ")
        terminal.type("exit 5\n")
        assert "tty" not in terminal.expect(r"--allow new.example.com\s+outer> ")
        terminal.type("echo status=$?\n")
        terminal.expect("status=5")

    assert len(origin.requests) == 1


def test_the_callers_shell_stops_resumes_and_interrupts_it(desk):
    with login_shell(desk) as terminal:
        terminal.type(f"{RUN} sh -c 'echo $((6 * 7)); exec tr a-z A-Z'\n")
        terminal.expect("42")
        terminal.type(CTRL_Z)
        terminal.expect(r"Stopped[^>]*outer> ")
        terminal.type("bg; wait %1; echo waited=$?\n")
        terminal.expect(f"waited={128 + signal.SIGTTIN}")
        terminal.type("fg\nping\n")
        terminal.expect("PING")
        terminal.type(CTRL_C)
        terminal.expect("outer> ")
        terminal.type("echo status=$?\n")
        terminal.expect("status=130")


def test_the_callers_shell_kills_it_while_it_is_stopped(desk):
    with login_shell(desk) as terminal:
        terminal.type(f"set -b; {RUN} cat &\n")
        terminal.expect("Stopped")
        terminal.type("kill %1\n")
        terminal.expect("Terminated")

        assert desk.processes() == {}


def test_the_terminals_signals_arrive_once(desk):
    with desk.terminal("postern", "run", sys.executable, "-c", COUNT_SIGNALS) as terminal:
        terminal.expect("ready")
        terminal.resize(30, 90)
        terminal.expect("SIGWINCH")
        terminal.type(CTRL_Z + CTRL_C)  # no shell could continue it, so the first does nothing
        terminal.expect("SIGINT")
        terminal.leader.send_signal(signal.SIGUSR1)

        assert terminal.expect(r"pending \d").split() == ["pending", "0"]


def test_a_script_gets_its_terminal_back_and_feels_ctrl_c(desk):
    script = f"{RUN} dash -ic true; echo back; read line; echo got-$line; "
    script += f"{RUN} sh -c 'echo again; exec cat'; echo went-on"

    with desk.terminal("bash", "-c", script) as terminal:
        assert terminal.expect("back").strip() == "back"
        terminal.type("it\n")
        terminal.expect(r"got-it\s+again")
        terminal.type(CTRL_C)

        assert terminal.leader.wait(process.PATIENCE) == -signal.SIGINT


def test_a_pipeline_shares_the_terminal(desk):
    ask = "echo first; read go <fifo; read word; echo inner-$word"
    pager = "read a; read b </dev/tty; echo outer-$b; echo >fifo; cat"
    os.mkfifo(desk.work / "fifo")

    with login_shell(desk) as terminal:
        terminal.type(f"{RUN} sh -c '{ask}' | sh -c 'echo $((6 * 7)); {pager}'\n")
        terminal.expect("42")
        terminal.type("one\n")
        terminal.expect("outer-one")
        terminal.type("two\n")
        terminal.expect(r"inner-two\s+outer> ")


def test_a_command_that_is_continued_from_inside_wakes_the_front(desk):
    script = "exec 3<&0; (read go <&3; kill -CONT $$) & echo ready; kill -STOP $$; exit 4"

    with desk.running(script, *POLICY) as child:
        process.wait_until_stopped(child.pid)
        child.communicate("\n", process.PATIENCE)

    assert child.returncode == 4


def send_from_terminal(desk, terminal, number):
    command = command_of(desk)
    if number == signal.SIGINT:
        terminal.type(CTRL_C)
    else:
        terminal.resize(30, 90)
    process.wait_until(
        lambda: int(process.proc_status(command)["ShdPnd"], 16) >> (number - 1) & 1, number.name
    )
    await_init(desk)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGWINCH])
def test_a_signal_that_follows_ctrl_z_arrives_where_nothing_can_stop(desk, number):
    holds = Holds(desk)

    with desk.terminal("postern", "run", sys.executable, "-c", COUNT_SIGNALS) as terminal:
        terminal.expect("ready")
        with holds.at("postern", "tcgetpgrp", after=lambda: terminal.type(CTRL_Z)):
            send_from_terminal(desk, terminal, number)
        terminal.expect(number.name)
        terminal.leader.send_signal(signal.SIGUSR1)

        assert terminal.expect(r"pending \d").split() == ["pending", "0"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGWINCH])
def test_a_signal_that_follows_ctrl_z_waits_for_fg(desk, number):
    holds = Holds(desk)
    (desk.work / "count.py").write_text(COUNT_SIGNALS)

    with login_shell(desk) as terminal:
        terminal.type(f"{RUN} {sys.executable} count.py\n")
        terminal.expect("ready")
        with holds.at("postern", "tcgetpgrp", after=lambda: terminal.type(CTRL_Z)):
            send_from_terminal(desk, terminal, number)
        assert number.name not in terminal.expect(r"Stopped[^>]*outer> ")
        terminal.type("fg\n")
        terminal.expect(number.name)
        os.kill(command_of(desk), signal.SIGUSR1)

        assert terminal.expect(r"pending \d").split() == ["pending", "0"]


@pytest.mark.parametrize("stop", ["STOP", "TSTP"])
@pytest.mark.parametrize(("then", "status"), [(signal.SIGCONT, 4), (signal.SIGKILL, -9)])
def test_a_command_that_ends_just_before_the_front_stops_wakes_it(desk, stop, then, status):
    holds = Holds(desk)
    run = ("postern", "run", "sh", "-c", f"echo ready; read go; kill -{stop} $$; exit 4")

    with desk.started(*run, **AS_A_JOB) as child:
        assert read_line(child) == "ready"
        init = pid_of(desk, "postern-init")
        with holds.at("postern", "kill", after=child.stdin.close):
            os.kill(command_of(desk), then)
            process.wait_until(lambda: not process.alive(init), "init to end")

        assert (child.wait(process.PATIENCE), desk.processes()) == (status, {})


def test_a_continue_that_comes_just_before_the_front_stops_counts(desk):
    holds = Holds(desk)

    with desk.terminal("postern", "run", "sh", "-c", "echo ready; read go; exit 4") as terminal:
        terminal.expect("ready")
        command = command_of(desk)
        with holds.at("postern", "tcgetpgrp", after=lambda: os.kill(command, signal.SIGSTOP)):
            terminal.leader.send_signal(signal.SIGCONT)
        terminal.type("\n")

        assert terminal.leader.wait(process.PATIENCE) == 4


def test_a_kill_while_it_is_stopped_leaves_nothing_behind(desk):
    with desk.running("echo ready; kill -STOP $$") as child:
        process.wait_until_stopped(child.pid)
        child.kill()

    process.wait_until(lambda: not desk.processes(), "all to end")


def test_a_script_feels_a_ctrl_c_that_comes_while_init_reaps(desk):
    holds = Holds(desk)
    script = f"{RUN} sh -c 'echo ready; exec cat'; echo went-on"

    with desk.terminal("bash", "-c", script) as terminal:
        terminal.expect("ready")
        init, command = pid_of(desk, "postern-init"), command_of(desk)
        with holds.at("postern-init", "waitpid", after=lambda: os.kill(init, signal.SIGCHLD)):
            terminal.type(CTRL_C)
            process.wait_until(lambda: not process.alive(command), "the command to end")

        assert terminal.leader.wait(process.PATIENCE) == -signal.SIGINT


STOP_AND_GO = """if True:
    import os, signal, subprocess, sys
    from pathlib import Path
    child = subprocess.Popen(["sleep", "60"])
    child.send_signal(signal.SIGSTOP)
    os.waitpid(child.pid, os.WUNTRACED)
    print("ready", flush=True)
    os.kill(os.getpid(), signal.SIGTSTP)
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGRTMIN})
    print("continued", flush=True)
    signal.sigwait({signal.SIGRTMIN})
    print("child", Path(f"/proc/{child.pid}/stat").read_text().split()[2])"""


def test_waking_the_front_continues_nothing_inside(desk):
    with desk.started("postern", "run", sys.executable, "-c", STOP_AND_GO, **AS_A_JOB) as child:
        assert read_line(child) == "ready"
        process.wait_until_stopped(child.pid)

        os.kill(command_of(desk), signal.SIGCONT)

        assert read_line(child) == "continued"
        child.send_signal(signal.SIGRTMIN)  # which is passed on after any SIGCONT
        assert read_line(child) == "child T"


@pytest.mark.parametrize("group", [0, 1])
def test_in_a_container_the_front_is_woken_and_no_stranger(desk, group):
    """There the caller's group has an id that means something else to kill()."""
    container = ["unshare", "--map-current-user", "--pid", "--fork", "--mount-proc", "--kill-child"]
    script = """setsid sh -c 'echo $$ >other; kill -STOP $$' &
        until ps -o state= "$(cat other)" | grep -q T; do sleep 0.02; done 2>/dev/null
        postern run sh -c 'echo ready; kill -STOP $$; exit 4'
        echo status=$? group=$(($(ps -o pgid= $$))) other=$(ps -o state= "$(cat other)") end"""
    desk.launcher, inside = (container, []) if group else ([], container)

    with desk.terminal(*inside, "sh", "-c", script) as terminal:
        terminal.expect("ready")
        process.wait_until_stopped(front := front_of(desk))
        os.kill(command_of(desk), signal.SIGCONT)

        assert terminal.expect("end").split() == ["status=4", f"group={group}", "other=T", "end"]
        assert not process.alive(front)


def test_a_script_that_stopped_with_it_goes_on_when_it_is_killed(desk):
    with login_shell(desk) as terminal:
        terminal.type(f"sh -c \"{RUN} sh -c 'echo $((6 * 7)); exec cat'; touch went-on\"\n")
        terminal.expect("\n42")
        terminal.type(CTRL_Z)
        terminal.expect(r"Stopped[^>]*outer> ")

        os.kill(command_of(desk), signal.SIGKILL)

        process.wait_until((desk.work / "went-on").exists, "the script")


@pytest.mark.parametrize(("stop", "has_terminal"), [("STOP", True), ("TTIN", False)])
def test_a_stop_that_no_terminal_could_have_sent_spares_the_caller(desk, stop, has_terminal):
    script = f"postern run sh -c 'echo ready; kill -{stop} $$'; touch went-on"

    with ExitStack() as stack:
        if has_terminal:
            terminal = stack.enter_context(desk.terminal("sh", "-c", script))
            terminal.expect("ready")
            caller = terminal.leader
        else:
            # The outer shell leads a session with no terminal, and the inner one is its job.
            job = ("bash", "-c", 'set -m; sh -c "$0" & read go', script)
            caller = stack.enter_context(desk.started(*job))
            assert read_line(caller) == "ready"
        process.wait_until_stopped(front := front_of(desk))

        os.kill(front, signal.SIGKILL)

        process.wait_until((desk.work / "went-on").exists, "the script")

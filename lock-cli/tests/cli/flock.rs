//! What people bring from flock(1): its command lines, and its rules for who keeps the lock.

use std::time::Duration;

use kit::{Admin, Server, until};
use rustix::process::Signal;

use crate::support::{
    BINARY, Done, Wrapper, cli, is_alive, program, signal, state, typed, until_queued,
};

/// Ways for a script to leave a process behind.
const LAUNCHERS: [&str; 4] = ["", "timeout 60", "setsid", "setsid -f"];

/// A script that exits with 5 and leaves a process running. Prints its own pid, then that one's.
fn leaving_a_process(launcher: &str) -> String {
    format!("echo $$; {launcher} sh -c 'echo $$; exec sleep 60' & exit 5")
}

#[test]
fn a_command_under_setsid_holds_the_lock_and_gives_its_status() {
    let server = Server::start();
    let script = r#""$0" run -n job -- true 2>/dev/null; echo $?; exit 3"#;
    let done = cli(&server.url(), &["run", "job", "--", "setsid", "sh", "-c", script, BINARY]);
    assert_eq!((done.status, &*done.out, &*done.err), (3, "75\n", ""));
}

#[test]
fn signals_follow_a_command_that_leaves_its_group() {
    let server = Server::start();
    for launcher in ["setsid", "timeout 60"] {
        let script =
            format!(r#"echo $$; exec {launcher} sh -c 'trap "exit 4" TERM; echo in; read _'"#);
        let job = Wrapper::start(&server.url(), "", &script);
        let pid = job.process.reply().parse().unwrap();
        assert_eq!(job.process.reply(), "in");
        // Until `timeout` has got back from its fork, it exits on a signal and does not pass it on.
        until("the launcher sleeps", || state(pid) == Some('S'));
        job.process.signal(Signal::TERM);
        assert_eq!(job.wait().status, 4, "{launcher}");
    }
}

#[test]
fn what_the_command_leaves_running_keeps_the_lock() {
    for launcher in LAUNCHERS {
        let server = Server::start();
        let job = Wrapper::start(&server.url(), "", &leaving_a_process(launcher));
        let pids = job.pids(2);
        until("the command exits", || !is_alive(pids[0]));
        let mutex = server.client().mutex("job");
        let is_held = mutex.try_lock_for(Duration::from_millis(500)).unwrap().is_none();
        signal(pids[1], Signal::KILL);
        assert!(is_held, "{launcher}");
        let done = job.wait();
        assert_eq!((done.status, &*done.err), (5, ""));
    }
}

#[test]
fn a_daemon_that_keeps_the_lock_is_reported_and_ends_with_the_wrapper() {
    let server = Server::start();
    let job = Wrapper::start(&server.url(), "-v", &leaving_a_process("setsid -f"));
    let daemon = job.pids(2)[1];
    until("it is reported", || job.errors().contains("left processes running"));
    job.process.signal(Signal::TERM);
    job.wait().failed(5, "--close");
    assert!(!is_alive(daemon));
}

#[test]
fn with_close_what_is_left_is_neither_waited_for_nor_killed() {
    let server = Server::start();
    for (launcher, option) in LAUNCHERS.into_iter().zip(["-o", "--close"].into_iter().cycle()) {
        let job = Wrapper::start(&server.url(), option, &leaving_a_process(launcher));
        let left = job.pids(2)[1];
        assert_eq!((job.wait().status, server.pttl("job")), (5, -2));
        assert!(is_alive(left), "{launcher}");
        signal(left, Signal::TERM);
    }
}

#[test]
fn with_close_a_job_that_loses_its_lock_is_still_stopped_whole() {
    let server = Server::start();
    let script = "setsid -f sh -c 'echo $$; exec sleep 60'; read _";
    let job = Wrapper::start(&server.url(), "-o --ttl 2", script);
    let daemon = job.pids(1)[0];
    server.run(&["DEL", "job"]);
    job.wait().failed(76, "deleted");
    assert!(!is_alive(daemon));
}

#[test]
fn a_line_runs_in_the_shell_of_the_user() {
    let server = Server::start();
    let line = "echo $0 $REDIS_LOCK_KEY | cat; exit 3";
    for (shell, args, out) in [
        ("bash", ["job", "-c", line], "bash job\n"),
        ("", ["job", "--command", line], "/bin/sh job\n"),
        ("sh", ["-c", line, "job"], "sh job\n"),
    ] {
        let done =
            Done::of(program(BINARY, &server.url()).env("SHELL", shell).arg("run").args(args));
        assert_eq!((done.status, &*done.out, &*done.err), (3, out, ""));
    }
}

#[test]
fn the_command_lines_of_flock_work() {
    let server = Server::start();
    for (line, out) in [
        ("run job echo ran", "ran\n"),
        ("run -xn job echo -n -v --help -c", "-v --help -c"),
        ("run -e -w .5 -E 1 /var/lock/job echo ran", "ran\n"),
        ("run --nb --nonblock -so job echo ran", "ran\n"),
        ("run --timeout=5 --close job sh -c echo", "\n"),
        ("run job -n -- echo -- ran", "-- ran\n"),
    ] {
        assert_eq!(typed(&server.url(), line).ok(), out, "{line}");
    }
}

#[test]
fn what_flock_has_and_this_cannot_is_explained() {
    let server = Server::start();
    for (line, phrase) in [
        ("run -n 9", "file descriptor"),
        ("run -u 9", "redis-lock unlock KEY"),
        ("run --unlock job true", "redis-lock unlock KEY"),
        ("run -nF job true", "renew"),
        ("run --no-fork job true", "renew"),
        ("run --fcntl job true", "not a file"),
        ("run --start 0 --length=1 job true", "not a file"),
        ("run job -c echo ran", "in quotes"),
        ("-n job true", "redis-lock run KEY"),
    ] {
        typed(&server.url(), line).failed(64, phrase);
    }
}

#[test]
fn verbose_tells_how_long_the_lock_took_and_what_runs() {
    let server = Server::start();
    let done = typed(&server.url(), "run --verbose job -- echo ran");
    let rest = done.err.strip_prefix("redis-lock: getting the lock took ").expect(&done.err);
    let (seconds, rest) = rest.split_once(" seconds\n").unwrap();
    assert!(seconds.parse::<f64>().unwrap() > 0.0);
    assert_eq!((done.status, &*done.out, rest), (0, "ran\n", "redis-lock: executing echo\n"));
}

#[test]
fn verbose_tells_why_the_lock_was_not_got() {
    let server = Server::start();
    let client = server.client();
    let _held = client.mutex("job").lock().unwrap();
    let holder = format!("pid {}", std::process::id());
    typed(&server.url(), "run --verbose -n -E 0 job -- true").failed(0, &holder);
    let job = Wrapper::start(&server.url(), "--verbose", "true");
    until_queued(&client, 1);
    job.process.signal(Signal::TERM);
    job.wait().failed(143, "SIGTERM");
}

//! `run`: options, streams and exit statuses.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use kit::{Admin, CacheLoad, Deployment, Fault, Relay, Request, Server, Topology, Worker, until};
use rustix::process::Signal;

use crate::support::{BINARY, Done, Wrapper, cli, program, typed, until_queued};

#[test]
fn the_job_gets_the_streams_and_holds_the_lock_silently() {
    let server = Server::start();
    let job = Wrapper::start(&server.url(), "", "read line; echo got $line; echo oh >&2; read _");
    assert_eq!(job.process.ask("this"), "got this");
    assert!((5000..=10_000).contains(&server.pttl("job")));
    job.process.send("");
    let done = job.wait();
    assert_eq!((done.status, &*done.err), (0, "oh\n"));
    assert_eq!(server.pttl("job"), -2);
}

#[test]
fn no_shell_reads_the_arguments() {
    let server = Server::start();
    let args = ["run", "k", "--", "printf", "%s|", "$HOME *", "", "-n", "--", "a;b"];
    assert_eq!(cli(&server.url(), &args).ok(), "$HOME *||-n|--|a;b|");
    let mut command = program(BINARY, &server.url());
    command.args(["run", "k", "--", "test", "-n"]);
    Done::of(command.arg(OsStr::from_bytes(b"\xff"))).ok();
}

#[test]
fn the_job_gets_the_key_and_a_rising_fence_unless_it_shares() {
    let server = Server::start();
    let seen = |mode| {
        let mut command = program(BINARY, &server.url());
        command.env("REDIS_LOCK_FENCE", "1").args(["run", mode, "a 锁*", "--", "sh", "-c"]);
        let out = Done::of(command.arg(r#"echo "$REDIS_LOCK_KEY=$REDIS_LOCK_FENCE""#)).ok();
        out.trim().strip_prefix("a 锁*=").unwrap().parse::<u64>().ok()
    };
    let first = seen("-x");
    assert!(Some(1) < first && first < seen("-x"));
    assert_eq!((seen("-s"), seen("--permits=2")), (None, None));
}

#[test]
fn the_status_passes_through_and_the_lock_is_freed() {
    let server = Server::start();
    for (script, status) in [
        ("exit 3", 3),
        ("exit 255", 255),
        ("kill -9 $$", 137),
        ("kill -PIPE $$", 141),
        ("kill -40 $$", 168),
    ] {
        let done = cli(&server.url(), &["run", "-n", "job", "--", "sh", "-c", script]);
        assert_eq!((done.status, &*done.err), (status, ""), "{script}");
    }
    typed(&server.url(), "run -n job -- no-such-program").failed(127, "no-such-program");
    typed(&server.url(), "run -n job -- /etc/passwd").failed(126, "denied");
    assert_eq!(server.pttl("job"), -2);
}

#[test]
fn a_busy_lock_names_its_holder_and_runs_nothing() {
    let server = Server::start();
    let _held = server.client().mutex("job").lock().unwrap();
    let holder = format!("pid {}", std::process::id());
    for (options, status) in [("-n", 75), ("-w 0", 75), ("-s -w 100ms", 75), ("-n -E 9", 9)] {
        let done = typed(&server.url(), &format!("run {options} job -- echo ran"));
        done.failed(status, &holder);
        assert_eq!(done.out, "");
    }
    assert_eq!(typed(&server.url(), "run -nE0 job -- echo ran").ok(), "");
}

#[test]
fn an_outage_is_never_taken_for_a_busy_lock() {
    let server = Server::start();
    let relay = Relay::to(server.port());
    relay.swallow();
    let silent = format!("{}?timeout=200ms", relay.url());
    typed(&silent, "run -n -E 0 job -- echo ran").failed(69, "no answer");
}

#[test]
fn readers_and_permits_share() {
    let server = Server::start();
    let url = server.url();
    for (mode, third) in [("-s", 0), ("--permits 2", 75)] {
        let jobs = [(); 2].map(|()| Wrapper::start(&url, mode, "echo in; read _"));
        jobs.iter().for_each(|job| assert_eq!(job.process.reply(), "in"));
        assert_eq!(typed(&url, &format!("run -n {mode} job -- true")).status, third);
        assert_eq!(typed(&url, "run -n job -- true").status, 75);
        for job in jobs {
            job.process.send("");
            job.wait().ok();
        }
    }
}

#[test]
fn min_hold_runs_a_short_job_once() {
    let server = Server::start();
    let start = || typed(&server.url(), "run -n --min-hold 3s job -- echo ran");
    assert_eq!(start().ok(), "ran\n");
    assert!((1..=3000).contains(&server.pttl("job")), "the first start has not waited");
    let second = start();
    second.failed(75, "min_hold");
    assert_eq!(second.out, "");
    until("the min_hold ends", || server.pttl("job") == -2);
    assert_eq!(start().ok(), "ran\n");
}

#[test]
fn a_run_that_would_wait_for_its_own_outer_run_is_refused() {
    let server = Server::start();
    let nested = |outer, inner| format!("run {outer} job -- {BINARY} run {inner} job -- echo ran");
    for (outer, inner) in [("-x", "-x"), ("-s", "-x"), ("-x", "-s")] {
        typed(&server.url(), &nested(outer, inner)).failed(64, "that started this one");
    }
    assert_eq!(typed(&server.url(), &nested("-s", "-s")).ok(), "ran\n");
    let elsewhere = Server::start();
    let inner = format!("--url {}", elsewhere.url());
    assert_eq!(typed(&server.url(), &nested("-x", &inner)).ok(), "ran\n");
}

#[test]
fn short_jobs_alone_sweep_a_cache() {
    let server = Server::start_with(CacheLoad::server_args("volatile-lru"));
    let worker = Worker::start(&server.url());
    worker.ok("lock dead ttl=0.2");
    worker.kill();
    until("the dead holder's record is swept", || {
        typed(&server.url(), "run job -- true").ok();
        !server.keys().iter().any(|key| key.starts_with("dead"))
    });
}

#[test]
fn a_min_hold_job_that_does_not_start_is_not_skipped_by_the_next_run() {
    let server = Server::start();
    let start = |job| typed(&server.url(), &format!("run -n -E 0 --min-hold 10m job -- {job}"));
    start("/no/such/job").failed(127, "/no/such/job");
    assert_eq!(start("echo ran").ok(), "ran\n");
}

#[test]
fn a_release_that_fails_is_retried_before_the_command_exits() {
    let server = Server::start();
    let relay = Relay::to(server.port());
    let job = Wrapper::start(&relay.url(), "--ttl 2m", "echo started; read _");
    assert_eq!(job.process.reply(), "started");
    let outage = relay.always(Request::is_script, Fault::Error("LOADING not yet"));
    job.process.send("");
    // One attempt is three scripts.
    until("the release is tried again and again", || outage.hits() > 9);
    outage.lift();
    job.wait().ok();
    assert_eq!(server.pttl("job"), -2);
}

#[test]
fn a_signal_ends_the_wait_and_leaves_the_queue() {
    let server = Server::start();
    let client = server.client();
    let _held = client.mutex("job").lock().unwrap();
    let job = Wrapper::start(&server.url(), "", "echo ran >&2");
    until_queued(&client, 1);
    job.process.signal(Signal::TERM);
    let done = job.wait();
    assert_eq!((done.status, &*done.err), (143, ""));
    assert_eq!(server.keys(), ["job"]);
}

#[test]
fn ignored_signals_stay_ignored() {
    let server = Server::start();
    let client = server.client();
    let held = client.mutex("job").lock().unwrap();
    let mut nohup = program("env", &server.url());
    nohup.args(["--ignore-signal=HUP,CHLD", BINARY]);
    let job = Wrapper::through(nohup, "", "kill -HUP $$; echo in; read _; exit 7");
    until_queued(&client, 1);
    job.process.signal(Signal::HUP);
    drop(held);
    assert_eq!(job.process.reply(), "in");
    job.process.signal(Signal::HUP);
    job.process.send("");
    assert_eq!(job.wait().status, 7);
}

#[test]
fn the_job_inherits_no_blocked_signal_and_no_descriptor() {
    let server = Server::start();
    for probe in ["grep SigBlk /proc/self/status", "ls /proc/self/fd"] {
        let direct = Done::of(program("env", "").args(probe.split(' '))).ok();
        assert_eq!(typed(&server.url(), &format!("run job -- {probe}")).ok(), direct);
    }
}

#[test]
fn a_long_wait_is_reported_only_on_request() {
    let server = Server::start();
    let client = server.client();
    let held = client.mutex("job").lock().unwrap();
    let quiet = Wrapper::start(&server.url(), "", "true");
    until_queued(&client, 1);
    let verbose = Wrapper::start(&server.url(), "-v", "true");
    until("it is reported", || verbose.errors().contains("still waiting"));
    drop(held);
    quiet.wait().ok();
}

#[test]
fn values_work_as_people_type_them() {
    let server = Server::start();
    let url = format!(" {}\r", server.url());
    for (ttl, millis) in [("90", 90_000), ("1m 30s", 90_000), (" 2M\r", 120_000), ("20.5", 20_500)]
    {
        let args = ["--url", &url, "run", "--ttl", ttl, "-w", "1 min", "-E", " 3\r", "k", "--"];
        let mut command = program(BINARY, "");
        command.args(args).args([BINARY, "status", "k", "--json", "--url", &url]);
        let left = Done::of(&mut command).json()["remaining_ms"].as_u64().unwrap();
        assert!((millis - 10_000..=millis).contains(&left), "{ttl:?}: {left}");
    }
    let mut fallback = program(BINARY, "");
    Done::of(fallback.env("REDIS_URL", &url).args(["run", "k", "--", "true"])).ok();
}

#[test]
fn mistakes_are_named() {
    let server = Server::start();
    server.run(&["SET", "data", "precious"]);
    for (line, phrase) in [
        ("run job", "COMMAND is missing"),
        ("run -- echo true", "between KEY and COMMAND"),
        ("run my job -- true", "between KEY and COMMAND"),
        ("run --ttl soon job -- true", "not a duration"),
        ("run -w -1 job -- true", "not a duration"),
        ("run --ttl 0 job -- true", "at least 250ms"),
        ("run --max-hold 1ns job -- true", "at least 250ms"),
        ("run --ttl 1000y job -- true", "30 days"),
        ("run --permits 0 job -- true", "from 1"),
        ("run -E 256 job -- true", "0 to 255"),
        ("run -s -x job -- true", "cannot be used with"),
        ("run -n -w 1 job -- true", "cannot be used with"),
        ("run --min-hold 1m job -- true", "--nonblock"),
        ("run -n --min-hold 1m --max-hold 1s job -- true", "longer than"),
        ("run  -- true", "empty"),
        ("run data -- true", "holds data"),
        ("run --url nonsense job -- true", "redis://"),
        ("lsit", "list"),
    ] {
        typed(&server.url(), line).failed(64, phrase);
    }
    typed("", "run job -- true").failed(64, "REDIS_LOCK_URL");
    assert_eq!(server.keys(), ["data"]);
}

#[test]
fn a_time_that_overflows_is_refused() {
    for option in ["--ttl", "--wait", "--min-hold", "--max-hold"] {
        let args = ["run", option, "18446744073709551615s 1000ms", "job", "--", "true"];
        cli("", &args).failed(64, option);
    }
}

#[test]
fn text_that_is_not_utf8_is_named() {
    let bad = OsStr::from_bytes(b"caf\xe9");
    for name in ["REDIS_LOCK_URL", "REDIS_URL"] {
        let done = Done::of(program(BINARY, "").env(name, bad).args(["run", "job", "--", "true"]));
        done.failed(64, &format!("{name} is not valid UTF-8"));
    }
    for before in [&["status"][..], &["run", "--label"], &["run", "job", "--ttl"]] {
        let done = Done::of(program(BINARY, "").args(before).arg(bad));
        done.failed(64, &format!("argument {} is not valid UTF-8", before.len() + 1));
    }
}

#[test]
fn a_huge_argument_gets_a_short_refusal() {
    let server = Server::start();
    for huge in ["x".repeat(100_000), "é\n".repeat(30_000)] {
        for (line, status, phrase) in [
            ("HUGE", 64, "unrecognized subcommand"),
            ("run --HUGE job -- true", 64, "unexpected argument"),
            ("run --ttl=HUGE job -- true", 64, "for '--ttl"),
            ("run -E HUGE job -- true", 64, "0 to 255"),
            ("run --url URL?HUGE=1 job -- true", 64, "the limit is"),
            ("run job -- /HUGE", 126, "too long"),
            ("completions HUGE", 64, "bash"),
        ] {
            let args =
                line.split(' ').map(|it| it.replace("URL", &server.url()).replace("HUGE", &huge));
            let done = Done::of(program(BINARY, &server.url()).args(args));
            assert!(done.err.len() < 1000, "{line}: {} bytes", done.err.len());
            done.failed(status, phrase);
        }
    }
}

#[test]
fn no_output_holds_a_password() {
    let server = Server::start();
    let url = format!("redis://ann:hunter2@127.0.0.1:{}", server.port());
    for line in [
        "run job -- true",
        "status job",
        "list",
        "unlock job",
        "doctor",
        "doctor --json",
        "--help",
        "URL status job",
        "status job URL",
        "run --ttl URL job -- true",
        "run --ttl=URL job -- true",
        "status job --url URL/x?oops=1",
        "status job --uri=URL",
    ] {
        let Done { status, out, err } = typed(&url, &line.replace("URL", &url));
        assert_eq!(status == 0, line == "--help", "{line}");
        assert!(!(out + &err).contains("hunter2"), "{line}: {err}");
    }
}

#[test]
fn it_runs_over_tls_and_on_a_quorum() {
    let tls = cfg!(feature = "tls").then_some(Topology::Tls);
    for topology in tls.into_iter().chain([Topology::Quorum(3)]) {
        let deployment = Deployment::start(topology);
        let args = ["run", "job", "--", BINARY, "list", "--json"];
        assert_eq!(cli(&deployment.url(), &args).json()[0]["state"], "exclusive");
    }
}

#[test]
fn help_and_completions_need_no_server() {
    assert!(typed("", "--help").ok().contains("Examples:"));
    assert!(typed("", "run --help").ok().contains("76 lock lost"));
    for shell in ["bash", "ZSH", "fish"] {
        assert!(cli("", &["completions", shell]).ok().contains("min-hold"));
    }
}

/// The test kit turns the library's `memory` feature on for this binary too.
#[test]
fn a_store_in_memory_is_refused_with_the_reason() {
    for line in ["run job -- echo ran", "status job", "list", "unlock --yes job", "doctor"] {
        let by_option = typed("", &format!("--url memory:// {line}"));
        for done in [typed("memory://", line), by_option] {
            done.failed(64, "inside one process");
            assert_eq!(done.out, "");
        }
    }
}

//! The job never runs on unlocked.

use std::fs;
use std::process::Command;

use kit::{Admin, Deployment, Fault, Process, Relay, Request, Server, Topology, WAIT_LIMIT, until};
use rustix::process::Signal;

use crate::support::{BINARY, Wrapper, descendants, is_alive, program, signal};

/// A child that tells of a TERM, and a grandchild that only KILL ends. Each prints its pid.
const PROCESS_TREE: &str = r#"ulimit -c 0; trap 'echo TERM; exit 0' TERM
    sh -c 'trap "" HUP INT QUIT TERM; echo $$; exec sleep 60' & echo $$; wait"#;

/// Takes the lock as soon as Redis gives it, and checks that none of `pids` is left by then.
#[track_caller]
fn assert_gone_before_the_next_holder(server: &Server, pids: &[i32]) {
    let _next = server.client().mutex("job").wait(WAIT_LIMIT).lock().unwrap();
    assert!(!pids.iter().any(|&pid| is_alive(pid)), "it runs unlocked");
}

#[test]
fn a_signal_to_the_wrapper_ends_the_whole_job_before_the_release() {
    for (which, status) in
        [(Signal::HUP, 129), (Signal::INT, 130), (Signal::QUIT, 131), (Signal::TERM, 0)]
    {
        let server = Server::start();
        // The tests themselves may have been started with some of these ignored.
        let mut command = program("env", &server.url());
        command.args(["--default-signal", BINARY]);
        let job = Wrapper::through(command, "--ttl 2", PROCESS_TREE);
        let pids = job.pids(2);
        job.process.signal(which);
        assert_gone_before_the_next_holder(&server, &pids);
        assert_eq!(job.wait().status, status, "{which:?}");
    }
}

#[test]
fn a_job_that_handles_a_signal_keeps_its_lock() {
    let server = Server::start();
    let script = "trap 'echo got' USR1 TERM; echo in; while :; do read _ && exit 4; done";
    let job = Wrapper::start(&server.url(), "", script);
    assert_eq!(job.process.reply(), "in");
    for which in [Signal::USR1, Signal::TERM] {
        job.process.signal(which);
        assert_eq!(job.process.reply(), "got");
    }
    assert!(server.pttl("job") > 0);
    job.process.send("");
    assert_eq!(job.wait().status, 4);
}

#[test]
fn a_killed_wrapper_takes_the_job_with_it() {
    let server = Server::start();
    let job = Wrapper::start(&server.url(), "--ttl 2", PROCESS_TREE);
    let pids = job.pids(2);
    // This kills its whole process group, as `timeout -s KILL` would.
    drop(job);
    assert_gone_before_the_next_holder(&server, &pids);
}

#[test]
fn a_killed_wrapper_does_not_leave_the_job_a_long_lease() {
    let server = Server::start();
    let job = Wrapper::start(&server.url(), "--ttl 1h", "echo $$; exec sleep 60");
    let pid = job.pids(1)[0];
    job.process.kill();
    until("the job ends", || !is_alive(pid));
}

#[test]
fn a_wrapper_killed_as_the_job_starts_takes_it_too() {
    let server = Server::start();
    let script = "trap '' TERM; read _ _ _ wrapper _ < /proc/$PPID/stat; kill -9 $wrapper
        echo $$; exec sleep 60";
    let job = Wrapper::start(&server.url(), "--ttl 2", script);
    assert_gone_before_the_next_holder(&server, &job.pids(1));
}

#[test]
fn a_frozen_wrapper_does_not_keep_the_job_alive() {
    let server = Server::start();
    let job = Wrapper::start(&server.url(), "--ttl 2", PROCESS_TREE);
    let pids = job.pids(2);
    job.process.pause();
    assert_gone_before_the_next_holder(&server, &pids);
    assert_eq!(job.process.reply(), "TERM");
    job.process.resume();
    job.wait().failed(76, "paused");
}

#[test]
fn a_job_that_is_cut_off_gets_term_and_then_kill() {
    for mode in ["-x", "-s", "--permits 1"] {
        let server = Server::start();
        let relay = Relay::to(server.port());
        let job = Wrapper::start(&relay.url(), &format!("--ttl 2 {mode}"), PROCESS_TREE);
        let pids = job.pids(2);
        relay.swallow();
        assert_gone_before_the_next_holder(&server, &pids);
        assert_eq!(job.process.reply(), "TERM");
        job.wait().failed(76, "no renewal got through");
    }
}

#[test]
fn one_lost_renewal_does_not_stop_the_job() {
    let server = Server::start();
    let relay = Relay::to(server.port());
    let job = Wrapper::start(&relay.url(), "--ttl 6", "echo in; read _");
    assert_eq!(job.process.reply(), "in");
    let started = std::time::Instant::now();
    relay.once(Request::is_script, Fault::DropRequest).wait();
    until("the lease runs low", || server.pttl("job") < 3000);
    until("it is renewed", || server.pttl("job") > 4500);
    until("its first length has passed", || started.elapsed().as_secs() >= 6);
    job.process.send("");
    job.wait().ok();
}

#[test]
fn a_refused_renewal_is_reported_on_request() {
    let server = Server::start();
    let relay = Relay::to(server.port());
    let job = Wrapper::start(&relay.url(), "-v --ttl 3", "echo in; read _");
    assert_eq!(job.process.reply(), "in");
    relay.once(Request::is_script, Fault::Error("LOADING not yet"));
    until("it is reported", || job.errors().contains("LOADING"));
    job.process.send("");
    job.wait().failed(0, "a renewal failed");
}

#[test]
fn a_job_outlives_many_short_leases() {
    let server = Server::start();
    Wrapper::start(&server.url(), "--ttl 1", "sleep 4").wait().ok();
}

#[test]
fn max_hold_stops_the_job_in_time() {
    for options in ["--max-hold 2", "--ttl 2 --max-hold 3"] {
        let server = Server::start();
        let job = Wrapper::start(&server.url(), options, PROCESS_TREE);
        assert_gone_before_the_next_holder(&server, &job.pids(2));
        assert_eq!(job.process.reply(), "TERM");
        job.wait().failed(76, "--max-hold");
    }
}

#[test]
fn a_deleted_key_kills_the_job_with_no_grace() {
    let server = Server::start();
    let job = Wrapper::start(&server.url(), "-v --ttl 2", PROCESS_TREE);
    let pids = job.pids(2);
    server.run(&["DEL", "job"]);
    let done = job.wait();
    done.failed(76, "the job was stopped: lock \"job\": lost: its key was deleted");
    done.failed(76, "redis-lock: lock \"job\": lost");
    assert!(!pids.into_iter().any(is_alive));
    assert_eq!(job.process.try_reply(), None);
}

#[test]
fn a_loss_that_only_the_release_finds_is_reported() {
    let server = Server::start();
    let job = Wrapper::start(&server.url(), "--ttl 1h", "echo in; read _");
    assert_eq!(job.process.reply(), "in");
    server.run(&["DEL", "job"]);
    job.process.send("");
    job.wait().failed(76, "deleted");
}

#[test]
fn descendants_that_left_the_group_are_stopped_too() {
    let server = Server::start();
    let script = r#"stubborn='trap "" TERM; echo $$; exec sleep 60'
        timeout 60 sh -c "$stubborn" & setsid -f sh -c "$stubborn"; wait"#;
    let job = Wrapper::start(&server.url(), "--ttl 2", script);
    let pids = job.pids(2);
    job.process.kill();
    assert_gone_before_the_next_holder(&server, &pids);
}

#[test]
fn killing_by_name_misses_the_watchdog() {
    // `pkill` and `killall` match the name, and `pkill -f` the command line.
    for (file, which) in
        [("comm", Signal::KILL), ("cmdline", Signal::KILL), ("cmdline", Signal::TERM)]
    {
        let server = Server::start();
        let script = format!("setsid -f sh -c 'echo $$; exec sleep 60'; {PROCESS_TREE}");
        let job = Wrapper::start(&server.url(), "--ttl 2", &script);
        let pids = job.pids(3);
        let mut matches = [vec![job.pid()], descendants(job.pid())].concat();
        matches.retain(|pid| {
            fs::read_to_string(format!("/proc/{pid}/{file}")).unwrap().contains("redis-lock")
        });
        matches.iter().for_each(|&pid| signal(pid, which));
        assert_gone_before_the_next_holder(&server, &pids);
        assert_eq!(job.process.reply(), "TERM");
        assert_eq!(matches, [job.pid()]);
    }
}

#[test]
fn stopping_a_job_does_not_read_about_other_processes() {
    const BYSTANDERS: u64 = 200;
    let crowd = format!("for _ in $(seq {BYSTANDERS}); do sleep 60 & done; echo in; wait");
    let crowd = Process::spawn(Command::new("sh").args(["-c", &crowd]));
    assert_eq!(crowd.reply(), "in");
    let server = Server::start();
    // CONT is the last thing that is sent before the grace period.
    let script = "trap '' TERM; trap 'echo CONT' CONT; echo $PPID; read _; read _";
    let job = Wrapper::start(&server.url(), "--ttl 1h", script);
    let watchdog = job.pids(1)[0];
    let reads = || {
        let counters = fs::read_to_string(format!("/proc/{watchdog}/io")).unwrap();
        let count = counters.lines().find_map(|line| line.strip_prefix("syscr: "));
        count.unwrap().parse::<u64>().unwrap()
    };
    let before = reads();
    signal(job.pid(), Signal::KILL);
    assert_eq!(job.process.reply(), "CONT");
    let made = reads() - before;
    assert!(made < BYSTANDERS, "{made} reads");
}

#[test]
fn a_group_that_is_made_after_term_is_killed_in_time() {
    let server = Server::start();
    let script = r#"trap 'setsid -f sh -c "trap \"\" TERM; echo \$\$; exec sleep 60"' TERM; echo in; read _"#;
    let job = Wrapper::start(&server.url(), "--ttl 3", script);
    assert_eq!(job.process.reply(), "in");
    signal(job.pid(), Signal::KILL);
    assert_gone_before_the_next_holder(&server, &job.pids(1));
}

#[test]
fn a_killed_watchdog_takes_the_job_with_it() {
    let server = Server::start();
    let script = format!("echo $PPID; setsid -f sh -c 'echo $$; exec sleep 60'; {PROCESS_TREE}");
    let job = Wrapper::start(&server.url(), "", &script);
    let pids = job.pids(4);
    signal(pids[0], Signal::KILL);
    assert_gone_before_the_next_holder(&server, &pids);
    job.wait().failed(71, "watchdog");
}

#[test]
fn the_group_of_the_job_dies_even_with_both_of_them() {
    let server = Server::start();
    let job = Wrapper::start(&server.url(), "--ttl 2", &format!("echo $PPID; {PROCESS_TREE}"));
    let pids = job.pids(3);
    job.process.pause();
    signal(pids[0], Signal::KILL);
    job.process.kill();
    assert_gone_before_the_next_holder(&server, &pids);
}

#[test]
fn a_job_with_a_long_ttl_runs_on_without_its_replica() {
    let deployment = Deployment::start(Topology::Replicated);
    let (primary, relay) = (&deployment.servers()[0], Relay::to(deployment.ports()[0]));
    // A quarter of this ttl is more than the 10 s that the lease is then trusted for.
    let job = Wrapper::start(&relay.url(), "--ttl 120", "echo in; read _");
    assert_eq!(job.process.reply(), "in");
    deployment.servers()[1].stop();
    relay.take_requests();
    let is_renewal = |request: &Request| request.is("EVALSHA") && request.has("120000");
    until("it has been renewed twice", || {
        relay.requests().into_iter().filter(is_renewal).count() > 2 || primary.pttl("job") < 0
    });
    job.process.send("");
    assert_eq!(job.wait().status, 0);
}

//! A job under `redis-lock run`.

use std::io::{self, BufRead, BufReader};
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;
use std::{env, fs, thread};

use kit::Process;
use rustix::process::{Pid, test_kill_process};

use crate::timeline;

/// `redis-lock`, which Cargo builds into the same directory as this program.
pub(crate) fn program() -> PathBuf {
    env::current_exe().expect("this program has no path").with_file_name("redis-lock")
}

/// It runs until its input is closed, or until `redis-lock` stops it.
pub(crate) struct Job {
    wrapper: Process,
    pid: Pid,
}

impl Job {
    /// Returns once the job has its lock. What `redis-lock` reports goes in the timeline.
    pub(crate) fn start(url: &str, key: &str, ttl: Duration) -> Self {
        let (reports, stderr) = io::pipe().expect("cannot make a pipe");
        thread::spawn(move || {
            for line in BufReader::new(reports).lines().map_while(Result::ok) {
                timeline::note(line);
            }
        });
        let wrapper = Process::spawn(
            Command::new(program())
                .args(["-v", "--url", url, "run", "--ttl", &ttl.as_secs().to_string(), key])
                .args(["--", "/bin/sh", "-c", "echo $$; exec cat"])
                .stderr(stderr),
        );
        let pid = wrapper.reply().parse().ok().and_then(Pid::from_raw);
        Self { wrapper, pid: pid.expect("the job prints its process id") }
    }

    /// A killed job is a zombie until the watchdog collects it, which a busy machine can delay by
    /// seconds. Linux shows that state.
    pub(crate) fn is_running(&self) -> bool {
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.pid.as_raw_pid()));
        let is_zombie = stat.is_ok_and(|stat| stat.contains(") Z "));
        !is_zombie && test_kill_process(self.pid).is_ok()
    }

    /// Lets the job end, and says whether it ran under its lock throughout.
    pub(crate) fn finish(&self) -> bool {
        self.wrapper.finish().success()
    }
}

//! Measures what routine work on the servers costs the clients, with stock settings on both sides,
//! and holds each figure to its limit.
//!
//! A case is one event on one deployment. It has servers and a process of its own, and mostly waits,
//! so many cases run side by side.

mod case;
mod event;
mod holders;
mod job;
mod probe;
mod report;
mod rival;
mod testbed;
mod timeline;

use std::num::NonZeroUsize;
use std::process::{Command, ExitCode, Stdio};
use std::time::Duration;
use std::{env, thread};

use clap::Parser;
use kit::or_all;
use parking_lot::Mutex;

use case::{Case, Length, Outcome};
use event::Event;
use report::Row;
use testbed::Target;

/// Starting servers takes more CPU than anything else in a case, so the first cases start in turn.
const START_INTERVAL: Duration = Duration::from_millis(500);

/// Holds locks through routine work on the servers, and prints what was lost and for how long
/// nothing was granted. Fails if a limit is missed.
#[derive(Parser)]
struct Options {
    /// What happens to the servers [default: all]
    #[arg(long, value_delimiter = ',', ignore_case = true)]
    event: Vec<Event>,
    /// What to run on [default: all]
    #[arg(long, value_delimiter = ',', ignore_case = true)]
    deployment: Vec<Target>,
    /// How many replicas each primary has
    #[arg(long, value_delimiter = ',', default_value = "1,2")]
    replicas: Vec<NonZeroUsize>,
    /// How many cases run side by side
    #[arg(long, default_value = "12")]
    parallel: NonZeroUsize,
    /// Watch each event briefly, and ask only that grants resume well before the failure timeout
    #[arg(long)]
    short: bool,
    /// Keep the logs of every case, and not only of those that fail
    #[arg(long)]
    keep_logs: bool,
    /// Be the process of this case
    #[arg(long, hide = true)]
    case: Option<String>,
}

impl Options {
    fn cases(&self) -> Vec<Case> {
        let length = if self.short { Length::Short } else { Length::Full };
        let mut cases = Vec::new();
        for event in or_all(&self.event) {
            for target in or_all(&self.deployment) {
                for replicas in self.replicas.iter().map(|count| count.get()) {
                    if event.applies_to(target, replicas) {
                        cases.push(Case { event, target, replicas, length });
                    }
                }
            }
        }
        cases
    }
}

fn main() -> ExitCode {
    let options = Options::parse();
    if let Some(case) = &options.case {
        let case: Case = serde_json::from_str(case).expect("bad case");
        println!("{}", serde_json::to_string(&case.run(options.keep_logs)).expect("plain data"));
        return ExitCode::SUCCESS;
    }
    let cases = options.cases();
    if cases.is_empty() {
        eprintln!("no case matches these options");
        return ExitCode::FAILURE;
    }
    if !job::program().exists() {
        eprintln!("{} is missing: build redis-synchronized-cli", job::program().display());
        return ExitCode::FAILURE;
    }
    // Filling and syncing millions of keys takes the CPU, which would show in other cases' figures.
    let (heavy, light) = cases.into_iter().partition(|case| case.event == Event::LargeFailover);
    let mut rows = run_side_by_side(light, &options);
    rows.extend(run_side_by_side(heavy, &options));
    rows.sort_by_key(|row| row.case);
    report::print(&rows);
    if rows.iter().all(Row::passed) { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// The longest events are the last in the list, so cases are taken from its end.
fn run_side_by_side(cases: Vec<Case>, options: &Options) -> Vec<Row> {
    let total = cases.len();
    let queue = Mutex::new(cases);
    let next_case = || queue.lock().pop();
    let rows = Mutex::new(Vec::new());
    thread::scope(|scope| {
        for _ in 0..options.parallel.get().min(total) {
            scope.spawn(|| {
                while let Some(case) = next_case() {
                    let outcome = run_in_child(case, options.keep_logs);
                    let row = Row { case, outcome };
                    let mut rows = rows.lock();
                    eprintln!("{} of {total}: {row}", rows.len() + 1);
                    rows.push(row);
                }
            });
            thread::sleep(START_INTERVAL);
        }
    });
    rows.into_inner()
}

/// The clients of many cases would be more threads and descriptors than one process serves well.
/// `None` if the child panicked.
fn run_in_child(case: Case, keep_logs: bool) -> Option<Outcome> {
    let output = Command::new(env::current_exe().expect("this program has no path"))
        .args(["--case", &serde_json::to_string(&case).expect("plain data")])
        .args(keep_logs.then_some("--keep-logs"))
        .stderr(Stdio::inherit())
        .output()
        .expect("cannot start a case");
    serde_json::from_slice(&output.stdout).ok()
}

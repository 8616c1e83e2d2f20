//! The torture run: processes take random locks while a seeded schedule breaks things, and a checker
//! then holds their history to the promises.
//!
//! The seed fixes which faults and sections are drawn, not how the processes interleave.

mod check;
mod client;
mod history;
mod kind;
mod nemesis;
mod section;
mod store;
mod testbed;

use std::collections::BTreeMap;
use std::fs;
use std::process::ExitCode;
use std::time::Duration;

use clap::{Parser, ValueEnum};

use history::History;
use kind::Kind;
use testbed::{Target, Testbed};

/// Takes locks under faults, and checks the history against the promises.
#[derive(Parser)]
struct Options {
    /// Picks the faults and the sections [default: random]
    #[arg(long)]
    seed: Option<u64>,
    /// What to run on, in turn [default: all]
    #[arg(long, value_delimiter = ',', ignore_case = true)]
    deployment: Vec<Target>,
    /// Which locks to take [default: all that the deployment has]
    #[arg(long, value_delimiter = ',', ignore_case = true)]
    kinds: Vec<Kind>,
    /// For how long faults start on each deployment
    #[arg(long, default_value = "1m", value_parser = redis_synchronized::parse_duration)]
    duration: Duration,
    /// Be one of the processes under test, with this configuration
    #[arg(long, hide = true)]
    client: Option<String>,
}

fn main() -> ExitCode {
    let options = Options::parse();
    if let Some(config) = options.client {
        client::run(&serde_json::from_str(&config).expect("bad config"));
        return ExitCode::SUCCESS;
    }
    let seed = options.seed.unwrap_or_else(|| fastrand::u64(..1_000_000));
    println!("seed {seed}");

    let mut sum = Totals::default();
    for target in or_all(&options.deployment) {
        let mut kinds = or_all(&options.kinds);
        kinds.retain(|kind| target != Target::Quorum || kind.works_on_a_quorum());
        if kinds.is_empty() {
            println!("{target:?}: has none of these kinds");
            continue;
        }
        let dir = tempfile::TempDir::with_prefix("torture-").expect("no temporary directory");
        let testbed = Testbed::start(target, kinds, seed, dir.path());
        let history = testbed.run(|testbed| nemesis::run(testbed, seed, options.duration));
        let violations = check::violations(&history);

        let mut totals = Totals::default();
        for totals in [&mut totals, &mut sum] {
            totals.add(&history, violations.len());
        }
        println!("{target:?}: {totals}");
        print_counts(history.holds.iter().map(|hold| hold.kind));
        print_counts(history.faults.iter().map(|fault| fault.what));
        if !violations.is_empty() {
            for violation in violations.iter().take(10) {
                println!("  VIOLATION {violation}");
            }
            let faults = history.faults.iter().map(|fault| format!("{fault:?}\n"));
            fs::write(dir.path().join("faults"), String::from_iter(faults)).expect("cannot write");
            println!("  the history is in {}", dir.keep().display());
        }
    }
    println!("total: {sum}");
    ExitCode::from(u8::from(sum.violations > 0 || sum.sections == 0))
}

fn or_all<T: ValueEnum>(chosen: &[T]) -> Vec<T> {
    match chosen {
        [] => T::value_variants().to_vec(),
        _ => chosen.to_vec(),
    }
}

fn print_counts<T: Ord + std::fmt::Debug>(items: impl Iterator<Item = T>) {
    let mut counts = BTreeMap::<T, usize>::new();
    items.for_each(|item| *counts.entry(item).or_default() += 1);
    println!("  {counts:?}");
}

#[derive(Default)]
struct Totals {
    sections: usize,
    losses: usize,
    faults: usize,
    failovers: usize,
    /// How often a lock was held from before a failover until after it.
    survivals: usize,
    violations: usize,
}

impl Totals {
    fn add(&mut self, history: &History, violations: usize) {
        let History { holds, faults, .. } = history;
        self.sections += holds.len();
        self.losses += holds.iter().filter(|hold| hold.is_lost()).count();
        self.faults += faults.len();
        for failover in faults.iter().filter(|fault| fault.failover) {
            let spans = holds.iter().filter_map(history::Hold::span);
            self.failovers += 1;
            self.survivals += spans
                .filter(|span| span.start < failover.span.start && failover.span.end < span.end)
                .count();
        }
        self.violations += violations;
    }
}

impl std::fmt::Display for Totals {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            f,
            "{} sections ({} lost), {} faults, {} failovers ({} holds lasted through one), \
             {} violations",
            self.sections,
            self.losses,
            self.faults,
            self.failovers,
            self.survivals,
            self.violations
        )
    }
}

//! The torture run: processes take random locks while a seeded schedule breaks things, and a checker
//! then holds their history to the promises.
//!
//! The seed fixes which faults and sections are drawn, not how the processes interleave.

mod batch;
mod check;
mod client;
mod gate;
mod history;
mod host;
mod kind;
mod nemesis;
mod section;
mod setup;
mod store;
mod testbed;
mod totals;

use std::collections::BTreeMap;
use std::fs;
use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;
use kit::or_all;

use kind::Kind;
use nemesis::FaultKind;
use setup::{Settings, Setup, Target};
use testbed::Testbed;
use totals::Totals;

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
    /// What to break [default: all that the deployment has]
    #[arg(long, value_delimiter = ',', ignore_case = true)]
    faults: Vec<FaultKind>,
    /// Redis's own timeouts and delays, default clients, and continuous locks of 10 s and 60 s
    #[arg(long)]
    stock: bool,
    /// Replicas for each primary [default: as the deployment says]
    #[arg(long, requires = "stock", value_parser = clap::value_parser!(u8).range(1..=2))]
    replicas: Option<u8>,
    /// For how long faults start on each deployment
    #[arg(long, default_value = "1m", value_parser = redis_synchronized::parse_duration)]
    duration: Duration,
    /// Keep the history even if it has no violation
    #[arg(long)]
    keep: bool,
    /// Be one of the processes under test, with this configuration
    #[arg(long, hide = true)]
    client: Option<String>,
    /// Make this one call of a batch job
    #[arg(long, hide = true)]
    call: Option<String>,
}

fn main() -> ExitCode {
    let options = Options::parse();
    if let Some(config) = options.client {
        client::run(&serde_json::from_str(&config).expect("bad config"));
        return ExitCode::SUCCESS;
    }
    if let Some(call) = options.call {
        serde_json::from_str::<batch::Call>(&call).expect("bad call").run();
        return ExitCode::SUCCESS;
    }
    let seed = options.seed.unwrap_or_else(|| fastrand::u64(..1_000_000));
    println!("seed {seed}");

    let faults = or_all(&options.faults);
    let settings = match options.stock {
        true => Settings::Stock { replicas: options.replicas.map(usize::from) },
        false => Settings::Quick,
    };
    let mut sum = Totals::default();
    for target in or_all(&options.deployment) {
        let mut kinds = or_all(&options.kinds);
        kinds.retain(|kind| target != Target::Quorum || kind.works_on_a_quorum());
        if kinds.is_empty() {
            println!("{target:?}: has none of these kinds");
            continue;
        }
        let dir = tempfile::TempDir::with_prefix("torture-").expect("no temporary directory");
        let testbed = Testbed::start(Setup { target, settings }, kinds, seed, dir.path());
        let history = testbed.run(|testbed| nemesis::run(testbed, &faults, seed, options.duration));
        let verdict = check::judge(&history);

        let mut totals = Totals::default();
        for totals in [&mut totals, &mut sum] {
            totals.add(&history, &verdict);
        }
        println!("{target:?}: {totals}");
        print_counts(history.holds.iter().map(|hold| hold.kind));
        print!("  passed or found done:");
        print_counts(history.passes().map(|pass| pass.kind));
        print_counts(history.faults.iter().map(|fault| fault.what));
        let share = 100.0 * check::share_cut_off(&history);
        println!(
            "  the holder of the long locks was stalled or cut off for {share:.0}% of the run"
        );
        if !verdict.unavoidable.is_empty() {
            print!("  unavoidable overlaps, by fault:");
            print_counts(verdict.unavoidable.iter());
        }
        if !verdict.violations.is_empty() {
            print!("  violations:");
            print_counts(verdict.violations.iter().map(|violation| violation.breach));
            for violation in verdict.violations.iter().take(10) {
                println!("  VIOLATION {violation}");
            }
        }
        if options.keep || !verdict.violations.is_empty() {
            let faults = history.faults.iter().map(|fault| format!("{fault:?}\n"));
            fs::write(dir.path().join("faults"), String::from_iter(faults)).expect("cannot write");
            println!("  the history is in {}", dir.keep().display());
        }
    }
    println!("total: {sum}");
    ExitCode::from(u8::from(!sum.is_success()))
}

fn print_counts<T: Ord + std::fmt::Debug>(items: impl Iterator<Item = T>) {
    let mut counts = BTreeMap::<T, usize>::new();
    items.for_each(|item| *counts.entry(item).or_default() += 1);
    println!("  {counts:?}");
}

//! Runs the rows of `rows.rs` on private servers, and prints what it measures as Markdown.

mod environment;
mod job;
mod plan;
mod report;
mod round;
mod rows;
mod shared_memory;
mod worker;

use std::num::NonZeroUsize;
use std::time::{Duration, Instant};
use std::{fs, thread};

use clap::error::ErrorKind;
use clap::{CommandFactory, Parser};
use kit::{Admin, Server};

use environment::Environment;
use job::Nanos;
use plan::{Contender, Row, Timing};
use report::Outcome;
use round::Round;

/// Measures redis-synchronized beside other Redis locks, and prints Markdown.
#[derive(Parser)]
#[command(bin_name = "scripts/bench")]
struct Options {
    /// The rows to run: a row's name, or else a part of several, such as `relay-` [default: all]
    rows: Vec<String>,
    /// Lists the rows and their contenders
    #[arg(long)]
    list: bool,
    /// Runs only these contenders, such as `ours,recipe`
    #[arg(long, value_delimiter = ',', value_name = "CONTENDERS")]
    only: Vec<String>,
    /// How many rounds to take the median of
    #[arg(long, default_value = "3")]
    rounds: NonZeroUsize,
    /// The length of a round; the `many-` rows keep their own [default: 0.5, or 1 where the
    /// longest wait has a target]
    #[arg(long, value_parser = redis_synchronized::parse_duration)]
    seconds: Option<Duration>,
    /// Runs a contender's first process under a command, such as 'perf record -g -o perf.data'
    #[arg(long, value_name = "COMMAND")]
    under: Option<String>,
    #[arg(long, hide = true)]
    worker: bool,
}

fn main() {
    let options = Options::parse();
    if options.worker {
        return worker::main();
    }
    let rows = options.select(rows::all());
    if options.list {
        for row in rows {
            let names: Vec<_> = row.contenders.iter().map(|own| own.name).collect();
            println!("{:24} {} ({})", row.name, row.title, names.join(", "));
        }
        return;
    }

    let started = Instant::now();
    println!("{}\n", options.preamble());
    let outcomes = rows.iter().map(|row| options.measure(row));
    let outcomes: Vec<_> = outcomes.inspect(Outcome::print).collect();
    if outcomes.len() > 1 {
        report::print_summary(&outcomes);
    }
    eprintln!("Took {:.0?}.", started.elapsed());
}

impl Options {
    fn select(&self, mut rows: Vec<Row>) -> Vec<Row> {
        let names: Vec<_> = rows.iter().map(|row| row.name).collect();
        let picks = |filter: &String, name: &str| match names.contains(&filter.as_str()) {
            true => name == filter,
            false => name.contains(filter),
        };
        for filter in &self.rows {
            if !names.iter().any(|name| picks(filter, name)) {
                refuse(format!("no row matches {filter:?}"));
            }
        }
        if !self.rows.is_empty() {
            rows.retain(|row| self.rows.iter().any(|filter| picks(filter, row.name)));
        }
        for name in &self.only {
            let mut contenders = rows.iter().flat_map(|row| &row.contenders);
            if !contenders.any(|contender| contender.name == name) {
                refuse(format!("these rows have no contender {name:?}"));
            }
        }
        let wanted = |own: &Contender| self.only.is_empty() || self.only.contains(&own.name.into());
        for row in &mut rows {
            row.contenders.retain(wanted);
        }
        rows.retain(|row| !row.contenders.is_empty());
        rows
    }

    fn preamble(&self) -> String {
        let version = Server::start().info("redis_version").unwrap_or_default();
        let cores = thread::available_parallelism().map_or(1, usize::from);
        let cpus = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
        let model = |line: &str| Some(line.strip_prefix("model name\t: ")?.to_owned());
        let model = cpus.lines().find_map(model).unwrap_or("this CPU".into());
        format!(
            "Redis {version}, on {cores} cores of {model} that it shares with the clients. \
             Medians of {} rounds.\nCPU is a share of one core. Connections are all that were \
             opened. No wait can be longer than its round.",
            self.rounds
        )
    }

    fn measure<'a>(&self, row: &'a Row) -> Outcome<'a> {
        let (rounds, warm_up, length) = match row.timing {
            Timing::Once { warm_up, length } => (1, warm_up, length),
            Timing::Rounds { warm_up, length } => {
                let chosen = self.seconds.map(|time| time.as_nanos() as Nanos);
                (self.rounds.get(), warm_up, chosen.unwrap_or(length))
            }
        };
        let mut networks: Vec<_> = row.contenders.iter().map(|own| own.network).collect();
        networks.dedup();
        let environments: Vec<_> = networks.into_iter().map(Environment::start).collect();

        let count = row.contenders.len();
        let mut figures = vec![Vec::new(); count];
        for round in 0..rounds {
            // Each round starts with another contender, so that none always runs first.
            for index in (round..round + count).map(|turn| turn % count) {
                let contender = &row.contenders[index];
                let environment = environments
                    .iter()
                    .find(|environment| environment.network == contender.network);
                let round = Round {
                    contender,
                    environment: environment.expect("started above"),
                    warm_up,
                    length,
                    count_commands: round == 0,
                    under: self.under.as_deref(),
                };
                figures[index].push(round.run());
            }
        }
        let names = row.contenders.iter().map(|contender| contender.name);
        let medians = figures.iter().map(|rounds| report::medians(rounds));
        let medians = names.zip(medians).collect();
        Outcome { row, medians }
    }
}

fn refuse(problem: String) -> ! {
    let message = format!("{problem}; see --list");
    let error = Options::command().error(ErrorKind::InvalidValue, message);
    error.exit()
}

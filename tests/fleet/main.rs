//! Measures what many clients cost Redis, and whether they get in each other's way.

mod crowd;
mod load;
mod rows;
mod site;

use clap::Parser;
use kit::or_all;

use crowd::Role;
use rows::Row;
use site::Kind;

/// Runs fleets of clients with default settings on servers with stock ones, and prints Markdown.
#[derive(Parser)]
struct Options {
    /// What to measure [default: all]
    #[arg(long, value_delimiter = ',', ignore_case = true)]
    row: Vec<Row>,
    /// What to run on [default: all]
    #[arg(long, value_delimiter = ',', ignore_case = true)]
    deployment: Vec<Kind>,
    /// How many times its usual size each row has
    #[arg(long, default_value = "1")]
    scale: f64,
    /// Be one of the processes that have the clients
    #[arg(long, hide = true, ignore_case = true)]
    play: Option<Role>,
    /// The number of its first client's key, and that after its last
    #[arg(long, hide = true, value_delimiter = ',')]
    keys: Vec<usize>,
}

fn main() {
    let options = Options::parse();
    if let (Some(role), &[first, end]) = (options.play, &options.keys[..]) {
        return crowd::play(role, first..end);
    }
    println!("| Row | Deployment | Size | Result |\n|---|---|--:|---|");
    for row in or_all(&options.row) {
        for kind in or_all(&options.deployment) {
            let size = (row.usual_size() as f64 * options.scale) as usize;
            println!("| {row:?} | {kind:?} | {size} | {} |", row.run(kind, size));
        }
    }
}

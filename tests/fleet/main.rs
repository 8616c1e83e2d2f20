//! Measures what many clients cost Redis, and whether they get in each other's way.

mod load;
mod rows;
mod site;

use clap::Parser;
use kit::or_all;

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
}

fn main() {
    let options = Options::parse();
    println!("| Row | Deployment | Size | Result |\n|---|---|--:|---|");
    for row in or_all(&options.row) {
        for kind in or_all(&options.deployment) {
            let size = (row.usual_size() as f64 * options.scale) as usize;
            println!("| {row:?} | {kind:?} | {size} | {} |", row.run(kind, size));
        }
    }
}

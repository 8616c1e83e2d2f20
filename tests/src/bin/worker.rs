//! The program behind `kit::Worker`, which lists its commands.

use std::io;

use redis_synchronized::{ClientBuilder, Error};

fn main() -> Result<(), Error> {
    let client = ClientBuilder::from_env()?.connect()?;
    println!("ready");
    let lines = io::stdin().lines().map_while(Result::ok);
    kit::obey_worker_commands(&client, lines, |answer| println!("{answer}"));
    Ok(())
}

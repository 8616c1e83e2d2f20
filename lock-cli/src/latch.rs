//! `latch`.

use std::time::Duration;

use redis_synchronized::{Client, Latch};

use crate::args::{self, LatchAction, Server};
use crate::exit::{self, Outcome};
use crate::{interrupt, output};

pub(crate) fn latch(server: &Server, action: &LatchAction) -> Outcome {
    match action {
        LatchAction::CountDown { latch, name } => {
            let left = handle(&server.builder()?.connect_for_job(None)?, latch).count_down(name)?;
            if server.verbose {
                output::warn(format!("{left} of {} to go", latch.count));
            }
        }
        LatchAction::Wait { latch, wait } => {
            interrupt::until_signal(server.builder()?, *wait, |client, wait| {
                handle(client, latch).wait_for(wait.unwrap_or(Duration::MAX))
            })?;
        }
        LatchAction::Show { latch } => {
            let left = handle(&server.observer()?, latch).count()?;
            output::print(format!("{left}\n"))?;
        }
    }
    Ok(exit::OK)
}

fn handle(client: &Client, arguments: &args::Latch) -> Latch {
    let latch = client.latch(&arguments.key, arguments.count);
    match arguments.keep {
        Some(keep) => latch.keep(keep),
        None => latch,
    }
}

//! `latch`.

use redis_synchronized::{Client, Latch};

use crate::args::{self, LatchAction, Server};
use crate::exit::{self, Outcome};
use crate::{interrupt, output};

pub(crate) fn latch(server: &Server, action: &LatchAction) -> Outcome {
    match action {
        LatchAction::CountDown { latch, name } => {
            let left = handle(&server.builder()?.connect()?, latch).count_down(name)?;
            if server.verbose {
                output::warn(format!("{left} of {} to go", latch.count));
            }
        }
        LatchAction::Wait { latch, wait } => {
            let mut builder = server.builder()?;
            // Unlike `wait_for`, this times out with an error, which says how much is left.
            if let Some(wait) = *wait {
                builder = builder.default_wait(wait);
            }
            interrupt::until_signal(builder, |client| handle(client, latch).wait())?;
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

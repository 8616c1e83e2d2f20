//! The arguments of `latch`.

use std::time::Duration;

use clap::{Args, Subcommand};
use redis_synchronized::parse_duration;

use super::at_least_one;

pub(super) const EXAMPLES: &str = "\
Examples:
  On each of three hosts:
    ./import.sh && redis-lock latch count-down --count 3 lock:imported $(hostname)
  Wherever the result is needed:
    redis-lock latch wait --count 3 -w 1h lock:imported && ./merge.sh

Exit status: 0, or
  64 bad usage or settings   69 Redis unavailable   75 still closed   77 counts were lost";

/// The subcommands of `latch`.
#[derive(Subcommand)]
pub(crate) enum LatchAction {
    /// Count NAME, unless it has counted before
    CountDown {
        #[command(flatten)]
        latch: Latch,
        /// Who or what is through, such as a host or a partition
        name: String,
    },
    /// Wait until the count is down to 0
    Wait {
        #[command(flatten)]
        latch: Latch,
        /// Fail if the latch is still closed after this long [default: no limit]
        #[arg(short, long, alias = "timeout", value_name = "TIME", value_parser = parse_duration)]
        wait: Option<Duration>,
    },
    /// Print how many names are still to come
    Show {
        #[command(flatten)]
        latch: Latch,
    },
}

/// Which latch. Any use may be the first, so each says what to make.
#[derive(Args)]
#[command(allow_negative_numbers = true)]
pub(crate) struct Latch {
    /// How many names open the latch; all its users must agree
    #[arg(long, value_name = "N", value_parser = at_least_one)]
    pub(crate) count: u32,
    /// How long the latch stays after it was last counted down or waited for [default: 24h]
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    pub(crate) keep: Option<Duration>,
    /// The latch's key
    pub(crate) key: String,
}

//! What servers have had to do, by their own counters.

use std::fmt;
use std::time::{Duration, Instant};

use kit::{Admin, Server};
use redis::InfoDict;

/// Totals, or with [`Load::during`] rates for each second.
#[derive(Clone, Copy, Default)]
pub(crate) struct Load {
    /// In seconds.
    pub(crate) cpu: f64,
    /// With those that scripts run.
    pub(crate) commands: f64,
    pub(crate) dials: f64,
    pub(crate) bytes: f64,
    pub(crate) scripts: f64,
}

impl Load {
    /// The sum for those of `servers` that are up.
    pub(crate) fn of(servers: &[&Server]) -> Self {
        let mut load = Self::default();
        for info in servers.iter().filter_map(|it| it.try_query::<InfoDict>(&["INFO", "all"]).ok())
        {
            let number = |name| info.get::<f64>(name).unwrap_or_default();
            let calls = |name| {
                let stats: String = info.get(name)?;
                stats.strip_prefix("calls=")?.split(',').next()?.parse::<f64>().ok()
            };
            load.cpu += number("used_cpu_sys") + number("used_cpu_user");
            load.commands += number("total_commands_processed");
            load.dials += number("total_connections_received");
            load.bytes += number("total_net_input_bytes") + number("total_net_output_bytes");
            load.scripts +=
                ["cmdstat_eval", "cmdstat_evalsha"].into_iter().filter_map(calls).sum::<f64>();
        }
        load
    }

    /// The rates of each group of servers, over one `time`.
    pub(crate) fn during<const N: usize>(groups: [&[&Server]; N], time: Duration) -> [Self; N] {
        let (before, start) = (groups.map(Self::of), Instant::now());
        std::thread::sleep(time);
        let (after, seconds) = (groups.map(Self::of), start.elapsed().as_secs_f64());
        std::array::from_fn(|group| after[group].beyond(before[group], seconds))
    }

    /// What this has more than `base`, divided among `parts`.
    pub(crate) fn beyond(self, base: Self, parts: f64) -> Self {
        let share = |own: f64, base: f64| (own - base).max(0.0) / parts;
        Self {
            cpu: share(self.cpu, base.cpu),
            commands: share(self.commands, base.commands),
            dials: share(self.dials, base.dials),
            bytes: share(self.bytes, base.bytes),
            scripts: share(self.scripts, base.scripts),
        }
    }
}

/// For one client's rates.
impl fmt::Display for Load {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { commands, dials, bytes, .. } = self;
        write!(f, "{commands:.2} commands/s, {dials:.2} dials/s and {bytes:.0} bytes/s each, ")?;
        write!(f, "{:.0}% of a core for 5,000", self.cpu * 5000.0 * 100.0)
    }
}

//! One round of one contender, in new processes.

use std::env;
use std::process::{self, Command};

use kit::Process;
use nix::time::ClockId;
use nix::unistd::Pid;
use redis_synchronized::{Client, OwnedGuard};

use crate::environment::{Environment, Network};
use crate::job::{self, Job, Lock, MILLISECOND, Nanos, SECOND, Schedule, Tally, Work};
use crate::job::{now, sleep_until};
use crate::plan::{Contender, Figures, HarnessHolds, Metric};
use crate::shared_memory::{Cell, SharedMemory};
use crate::worker::meter::histogram;

/// Time for `MONITOR` to begin, and then for the count of commands.
const AUDIT_DELAY: Nanos = 30 * MILLISECOND;
const AUDIT_LENGTH: Nanos = 150 * MILLISECOND;

pub struct Round<'a> {
    pub contender: &'a Contender,
    pub environment: &'a Environment,
    pub warm_up: Nanos,
    pub length: Nanos,
    pub count_commands: bool,
    /// A command, such as `perf record`, to run the first process under.
    pub under: Option<&'a str>,
}

impl Round<'_> {
    pub fn run(&self) -> Figures {
        let shape = self.contender.shape;
        let shared_file = SharedMemory::create(shape.keys);
        let shared_memory = SharedMemory::open(shared_file.path());
        let harness_holds = self.take_harness_holds(shared_memory.cells());
        let connections = self.environment.count_connections();

        let start = |process| {
            let worker = Process::spawn(&mut self.command(process));
            let job = Job {
                work: self.contender.work,
                shape,
                keys: shape.key_names(),
                process,
                urls: self.environment.plain_urls(),
                shared_memory: shared_file.path().into(),
            };
            worker.send(&serde_json::to_string(&job).expect("plain data"));
            worker
        };
        let workers: Vec<_> = (0..shape.processes).map(start).collect();
        let pid = |worker: &Process| worker.reply().parse().expect("not a process id");
        let pids = workers.iter().map(pid).collect();

        let schedule = self.schedule();
        let line = serde_json::to_string(&schedule).expect("plain data");
        workers.iter().for_each(|worker| worker.send(&line));
        let mut figures = self.watch_cpu(pids, schedule);
        figures.insert(Metric::Connections, connections() as f64);
        let commands = self.count_commands;
        let commands = commands.then(|| self.environment.count_commands(schedule));

        sleep_until(schedule.stop);
        if let HarnessHolds::Writers = self.contender.harness_holds {
            shared_memory.cells().iter().for_each(Cell::leave);
            drop(harness_holds);
        }
        let tally = |worker: &Process| serde_json::from_str(&worker.reply()).expect("not a tally");
        let tallies: Vec<Tally> = workers.iter().map(tally).collect();
        for worker in workers {
            assert!(worker.finish().success(), "a worker failed");
        }
        figures.extend(self.digest(&tallies, commands.flatten(), &figures));
        figures
    }

    fn command(&self, process: usize) -> Command {
        let mut command = Command::new("/bin/sh");
        let under = self.under.filter(|_| process == 0).unwrap_or_default();
        command.args(["-c", &format!("exec {under} \"$@\""), "sh"]);
        match self.contender.work {
            Work::Python => command
                .arg(env::var_os("PYTHON").unwrap_or("python3".into()))
                .args(["-c", include_str!("worker/python_lock.py")]),
            _ => command.arg(env::current_exe().expect("cannot find this program")).arg("--worker"),
        };
        command.env("REDIS_LOCK_URL", self.environment.url());
        command
    }

    fn take_harness_holds(&self, cells: &[Cell]) -> Vec<OwnedGuard> {
        let client = || Client::connect(&self.environment.url()).expect("cannot connect");
        let keys = self.contender.shape.key_names();
        let guards: Result<_, _> = match self.contender.harness_holds {
            HarnessHolds::None => Ok(Vec::new()),
            HarnessHolds::Writers => {
                cells.iter().for_each(Cell::enter);
                let client = client();
                let take = |key| client.mutex(key).lock_owned();
                keys.iter().map(take).collect()
            }
            HarnessHolds::Readers(count) => {
                let client = client();
                let lock = client.rwlock(&keys[0]).fair(true);
                let guards = (0..count).map(|_| lock.read_owned()).collect();
                let status = client.status(&keys[0]).expect("no status");
                assert_eq!(status.holders.len(), count, "the readers in Redis");
                guards
            }
        };
        guards.expect("the harness cannot take its locks")
    }

    fn schedule(&self) -> Schedule {
        let start = now() + self.warm_up;
        let end = start + self.length;
        let (audit, stop) = match self.count_commands {
            true => (end + AUDIT_DELAY, end + AUDIT_DELAY + AUDIT_LENGTH),
            false => (end, end),
        };
        Schedule { start, end, audit, stop }
    }

    /// Sleeps through the round, and gives the shares of a core that were used in it.
    fn watch_cpu(&self, workers: Vec<u32>, schedule: Schedule) -> Figures {
        let mut groups = vec![(Metric::ServerCpu, self.environment.pids())];
        // These workers only start other processes, whose time their clocks leave out.
        let launchers = [Lock::OnceOurs, Lock::OnceRecipe].map(Work::Sections);
        if !launchers.contains(&self.contender.work) {
            groups.push((Metric::ClientCpu, workers));
        }
        if self.environment.network == Network::Relayed {
            groups.push((Metric::RelayCpu, vec![process::id()]));
        }
        let sample = |moment| {
            sleep_until(moment);
            let used = groups.iter().map(|(_, pids)| pids.iter().map(cpu).sum());
            (now(), used.collect::<Vec<Nanos>>())
        };
        let ((start, before), (end, after)) = (sample(schedule.start), sample(schedule.end));
        let share = |group: usize| (after[group] - before[group]) as f64 / (end - start) as f64;
        let shares = (0..groups.len()).map(|group| (groups[group].0, share(group)));
        shares.collect()
    }

    fn digest(&self, tallies: &[Tally], commands: Option<usize>, cpu: &Figures) -> Figures {
        let mut figures = Figures::new();
        if let Some(hold_many) = &tallies[0].hold_many {
            figures.insert(Metric::Lost, hold_many.lost as f64);
            figures.insert(Metric::BytesEach, hold_many.bytes_each);
            figures.insert(Metric::MoreThreads, hold_many.more_threads);
        }
        if let Some(drain) = &tallies[0].drain {
            figures.insert(Metric::Time, drain.time as f64);
            figures.insert(Metric::LongestScript, drain.longest_script as f64);
        }
        let sections = tallies.iter().map(|tally| tally.sections).sum::<u64>() as f64;
        if sections == 0.0 {
            return figures;
        }
        let time = self.length as f64 / sections;
        figures.insert(Metric::Time, time);
        figures.insert(Metric::Rate, SECOND as f64 / time);

        for (share, each) in
            [(Metric::ClientCpu, Metric::ClientCpuEach), (Metric::ServerCpu, Metric::ServerCpuEach)]
        {
            figures.extend(cpu.get(&share).map(|share| (each, share * time)));
        }

        let share = |tally: &Tally| tally.sections as f64 * tallies.len() as f64 / sections;
        let imbalances = tallies.iter().map(|tally| (share(tally) - 1.0).abs());
        figures.insert(Metric::Imbalance, imbalances.fold(0.0, f64::max));

        let waits = || tallies.iter().flat_map(|tally| &tally.waits);
        let releases = tallies.iter().flat_map(|tally| &tally.releases);
        let audited = tallies.iter().map(|tally| tally.audited).sum::<u64>();
        let commands = commands.filter(|_| audited > 0);
        let optional = [
            (Metric::P99, quantile(waits(), 0.99)),
            (Metric::Longest, quantile(waits(), 1.0)),
            (Metric::Release, quantile(releases, 0.5)),
            (Metric::Commands, commands.map(|n| n as f64 / audited as f64)),
        ];
        let measured = |(metric, value): (_, Option<_>)| Some((metric, value?));
        figures.extend(optional.into_iter().filter_map(measured));
        figures
    }
}

fn cpu(pid: &u32) -> Nanos {
    let clock = ClockId::pid_cpu_clock_id(Pid::from_raw(pid.cast_signed()));
    job::read(clock.expect("a process died in the round"))
}

fn quantile<'a>(times: impl Iterator<Item = &'a (Nanos, u64)>, quantile: f64) -> Option<f64> {
    let mut all = histogram();
    for &(time, count) in times {
        all.record_n(time, count).expect("the histogram grows");
    }
    (!all.is_empty()).then(|| all.value_at_quantile(quantile) as f64)
}

//! The command line.

use std::env::{self, VarError};
use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::{ArgGroup, Args, Parser, Subcommand, ValueHint};
use clap_complete::Shell;
use redis_synchronized::{Client, ClientBuilder, parse_duration};

use crate::exit::{self, Failure};
use crate::usage;

const EXAMPLES: &str = "\
Examples:
  export REDIS_LOCK_URL=redis://10.0.0.5:6379
  redis-lock run lock:backup -- ./backup.sh
  redis-lock status lock:backup
  redis-lock list --watch lock:
  redis-lock unlock lock:backup
  redis-lock doctor";

const RUN_EXAMPLES: &str = "\
A TIME is seconds (10, 0.5) or has units (250ms, 1m 30s).
COMMAND gets REDIS_LOCK_KEY and, for an exclusive lock, REDIS_LOCK_FENCE.

Examples:
  Wait for the lock, for at most a minute:
    redis-lock run -w 1m lock:deploy -- ./deploy.sh
  Run once a night, though cron starts it on every host:
    redis-lock run -n -E 0 --min-hold 1h lock:report -- ./report.sh
  Run a line in the shell:
    redis-lock run lock:dump -c 'pg_dump shop | gzip > shop.gz'
  Three at a time, and none for more than an hour:
    redis-lock run --permits 3 --max-hold 1h lock:export -- ./export.sh

Exit status: that of COMMAND (128+n for signal n), or
  64 bad usage or settings   69 Redis unavailable   71 system error
  75 busy   76 lock lost   126 cannot run COMMAND   127 COMMAND not found";

/// Any shorter, and the kernel may not get round to stopping a job before its lease ends.
pub(crate) const SHORTEST_LEASE: Duration = Duration::from_millis(250);

/// flock for a fleet: runs a command under a lock in Redis, and shows who holds what
#[derive(Parser)]
#[command(name = "redis-lock", version, after_help = EXAMPLES)]
pub(crate) struct Cli {
    #[command(flatten)]
    pub(crate) server: Server,
    #[command(subcommand)]
    pub(crate) action: Action,
}

/// The options that every subcommand takes: which Redis, and how much to report.
#[derive(Args)]
#[command(next_display_order = 100)]
pub(crate) struct Server {
    /// The Redis to lock on [default: $REDIS_LOCK_URL, else $REDIS_URL]
    #[arg(long, global = true)]
    url: Option<String>,
    /// A file with the password, in place of the URL's; it is read again as it changes
    #[arg(long, global = true, value_name = "PATH", value_hint = ValueHint::FilePath)]
    password_file: Option<PathBuf>,
    /// Report the wait, what is run and failed renewals on standard error
    #[arg(short, long, global = true)]
    pub(crate) verbose: bool,
}

/// The subcommands.
#[derive(Subcommand)]
pub(crate) enum Action {
    /// Run a command while holding a lock
    #[command(after_help = RUN_EXAMPLES)]
    Run(Run),
    /// Show who holds a lock and who waits for it
    Status {
        /// The lock's key
        key: String,
        #[command(flatten)]
        format: Format,
    },
    /// List the locks that are held, on every shard
    List {
        /// Only keys that start with this text, which is no pattern
        #[arg(default_value = "", hide_default_value = true)]
        prefix: String,
        /// List again every second, until interrupted
        #[arg(long)]
        watch: bool,
        #[command(flatten)]
        format: Format,
    },
    /// Free a stuck lock or a min-hold, and serve the next waiter
    Unlock {
        /// The lock's key
        key: String,
        /// Do not ask first
        #[arg(short, long)]
        yes: bool,
        #[command(flatten)]
        format: Format,
    },
    /// Check that the Redis is safe to lock on; exits with 1 if not
    Doctor {
        /// How your locks' keys start. Permissions are tried on a scratch key that starts so
        #[arg(default_value = "lock:")]
        prefix: String,
        #[command(flatten)]
        format: Format,
    },
    /// Print a completion script for a shell
    Completions {
        /// The shell that will read it
        #[arg(ignore_case = true)]
        shell: Shell,
    },
}

/// The choice between a table and JSON.
#[derive(Args, Clone, Copy)]
pub(crate) struct Format {
    /// Print JSON instead of a table
    #[arg(long)]
    pub(crate) json: bool,
}

/// The arguments of `run`: which lock, how to take it, and the job.
#[derive(Args)]
#[command(group(ArgGroup::new("mode")), group(ArgGroup::new("wait_limit")))]
#[command(allow_negative_numbers = true, args_override_self = true)]
pub(crate) struct Run {
    /// Fail at once if the lock is busy
    #[arg(short, long, aliases = ["nb", "nonblocking"], group = "wait_limit")]
    nonblock: bool,
    /// Fail if the lock is still busy after this long [default: no limit]
    #[arg(short, long, alias = "timeout", group = "wait_limit")]
    #[arg(value_name = "TIME", value_parser = parse_duration)]
    wait: Option<Duration>,
    /// The exit status for a busy lock; 0 also drops the message
    #[arg(short = 'E', long, value_name = "STATUS", default_value_t = exit::BUSY)]
    #[arg(value_parser = status)]
    pub(crate) conflict_exit_code: u8,
    /// Hold the lock alone (the default)
    #[arg(short = 'x', long, short_alias = 'e', group = "mode")]
    exclusive: bool,
    /// Share the lock with other readers
    #[arg(short, long, group = "mode")]
    pub(crate) shared: bool,
    /// Be one of at most N holders
    #[arg(long, value_name = "N", value_parser = permits, group = "mode")]
    pub(crate) permits: Option<u32>,
    /// How long the lock outlives a dead holder; a live one is renewed [default: the URL's ttl, or 10s]
    #[arg(long, value_name = "TIME", value_parser = lease)]
    pub(crate) ttl: Option<Duration>,
    /// Keep the key taken this long from the start, so that the job runs once; needs -n or -w
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    #[arg(requires = "wait_limit", conflicts_with_all = ["shared", "permits"])]
    pub(crate) min_hold: Option<Duration>,
    /// Stop the job so that the lock is free after this long
    #[arg(long, value_name = "TIME", value_parser = lease)]
    pub(crate) max_hold: Option<Duration>,
    /// Shown beside the host and the pid, to those who look at the lock
    #[arg(long, value_name = "TEXT")]
    pub(crate) label: Option<String>,
    /// Free the lock when COMMAND exits, and let what it leaves running go on without it
    #[arg(short = 'o', long)]
    pub(crate) close: bool,
    /// Run this line with $SHELL, or else /bin/sh, in place of COMMAND
    #[arg(short = 'c', long = "command", value_name = "LINE")]
    #[arg(value_hint = ValueHint::CommandString)]
    line: Option<OsString>,
    /// The lock's key
    pub(crate) key: String,
    /// The program and its arguments, best after --. No shell reads them
    #[arg(trailing_var_arg = true, value_hint = ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
}

impl Cli {
    pub(crate) fn read() -> Result<Self, Failure> {
        let cli = Self::try_parse().map_err(|error| match error.use_stderr() {
            true => usage::refusal(&error),
            false => error.exit(),
        })?;
        if let Action::Run(run) = &cli.action {
            run.check_command().map_err(|mistake| Failure::new(exit::USAGE, mistake))?;
        }
        Ok(cli)
    }
}

impl Server {
    pub(crate) fn builder(&self) -> Result<ClientBuilder, Failure> {
        let builder = self.builder_from_url()?;
        if builder.is_in_memory() {
            let reason = "memory:// is a store inside one process, so no other command would see \
                          its locks; give the URL of a Redis server";
            return Err(Failure::new(exit::USAGE, reason));
        }
        Ok(match &self.password_file {
            Some(path) => builder.password_file(path),
            None => builder,
        })
    }

    fn builder_from_url(&self) -> Result<ClientBuilder, Failure> {
        let unset = "no Redis to lock on: give --url, or set REDIS_LOCK_URL or REDIS_URL to text \
                     such as redis://10.0.0.5:6379";
        if let Some(url) = &self.url {
            return Ok(Client::builder(url));
        }
        let is_not_utf8 = |name| matches!(env::var(name), Err(VarError::NotUnicode(_)));
        ClientBuilder::from_env().map_err(|error| {
            // The library's own advice for an unset URL is meant for programmers.
            match is_not_utf8("REDIS_LOCK_URL") || is_not_utf8("REDIS_URL") {
                true => error.into(),
                false => Failure::new(exit::USAGE, unset),
            }
        })
    }

    /// A client that takes no lock, and so need not refuse a server that evicts.
    pub(crate) fn observer(&self) -> Result<Client, Failure> {
        Ok(self.builder()?.allow_eviction(true).connect()?)
    }
}

impl Run {
    pub(crate) fn wait(&self) -> Option<Duration> {
        self.wait.or(self.nonblock.then_some(Duration::ZERO))
    }

    pub(crate) fn is_exclusive(&self) -> bool {
        !self.shared && self.permits.is_none()
    }

    pub(crate) fn program(&self) -> OsString {
        let shell = || env::var_os("SHELL").filter(|shell| !shell.is_empty());
        self.command.first().cloned().or_else(shell).unwrap_or_else(|| "/bin/sh".into())
    }

    pub(crate) fn arguments(&self) -> Vec<OsString> {
        match &self.line {
            Some(line) => vec!["-c".into(), line.clone()],
            None => self.command[1..].to_vec(),
        }
    }

    fn check_command(&self) -> Result<(), &'static str> {
        let after_dashes =
            env::args_os().skip_while(|argument| argument != "--").count().checked_sub(1);
        match (&self.line, self.command.len()) {
            (Some(_), 0) => Ok(()),
            (Some(_), _) => {
                Err("-c takes one argument and no COMMAND; put the whole line in quotes")
            }
            (None, 0) if self.key.parse::<u32>().is_ok() => Err(
                "a file descriptor cannot hold this lock, as it does flock's; write KEY -- COMMAND",
            ),
            (None, 0) => Err("KEY or COMMAND is missing; write KEY -- COMMAND, or KEY -c 'LINE'"),
            // An unset `$KEY` in `run $KEY -- nice rm x` must not lock "nice" and run the rest.
            (None, words) if after_dashes.is_some_and(|after| after != words) => {
                Err("the first -- must stand between KEY and COMMAND, and KEY must be one argument")
            }
            (None, _) => Ok(()),
        }
    }
}

fn lease(text: &str) -> Result<Duration, String> {
    match parse_duration(text)? {
        time if time >= SHORTEST_LEASE => Ok(time),
        _ => Err(format!("it must be at least {SHORTEST_LEASE:?}, to leave time to stop the job")),
    }
}

fn status(text: &str) -> Result<u8, &'static str> {
    text.trim().parse().or(Err("write a number from 0 to 255"))
}

fn permits(text: &str) -> Result<u32, &'static str> {
    let permits = text.trim().parse().ok().filter(|&permits| permits > 0);
    permits.ok_or("write a whole number, from 1 to 4294967295")
}

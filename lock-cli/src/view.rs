//! A lock's status as a table and as JSON.

use redis_synchronized::{Holder, Mode, Party, State, Status};
use serde::Serialize;

use crate::output::{table, time, word};

/// The JSON form of a [`Status`].
#[derive(Serialize)]
pub(crate) struct Lock<'a> {
    key: &'a str,
    state: &'static str,
    permits: Option<u32>,
    remaining_ms: Option<u128>,
    holders: Vec<Process<'a>>,
    waiters: Vec<Process<'a>>,
    queued: usize,
    sleeping: usize,
}

/// The JSON form of a holder or a waiter.
#[derive(Serialize)]
struct Process<'a> {
    host: &'a str,
    pid: u32,
    label: &'a str,
    mode: &'static str,
    #[serde(flatten)]
    hold: Option<Hold>,
}

/// What a holder has, and a waiter does not.
#[derive(Serialize)]
struct Hold {
    remaining_ms: u128,
    held_ms: Option<u128>,
    includes_wait: bool,
}

impl From<&Holder> for Hold {
    fn from(holder: &Holder) -> Self {
        Self {
            remaining_ms: holder.remaining.as_millis(),
            held_ms: holder.held_for.map(|it| it.as_millis()),
            includes_wait: holder.includes_wait,
        }
    }
}

impl<'a> From<&'a Status> for Lock<'a> {
    fn from(status: &'a Status) -> Self {
        let process = |party: &'a Party, hold: Option<Hold>| Process {
            host: &party.host,
            pid: party.pid,
            label: &party.label,
            mode: name(State::Held(party.mode)),
            hold,
        };
        let holders = status.holders.iter().map(|it| process(&it.party, Some(it.into())));
        Self {
            key: &status.key,
            state: name(status.state),
            permits: match status.state {
                State::Held(Mode::Permits(permits)) => Some(permits),
                _ => None,
            },
            remaining_ms: status.remaining.map(|it| it.as_millis()),
            holders: holders.collect(),
            waiters: status.waiters.iter().map(|it| process(it, None)).collect(),
            queued: status.queued,
            sleeping: status.sleeping,
        }
    }
}

fn name(state: State) -> &'static str {
    match state {
        State::Free => "free",
        State::Held(Mode::Exclusive) => "exclusive",
        State::Held(Mode::Read) => "shared",
        State::Held(Mode::Permits(_)) => "permits",
        State::MinHold => "min-hold",
        State::Data => "data",
        _ => "foreign",
    }
}

fn held(holder: &Holder) -> String {
    match holder.held_for {
        Some(held) if holder.includes_wait => format!("<={}", time(held)),
        Some(held) => time(held),
        None => "-".into(),
    }
}

/// What is at the key, in a few words.
pub(crate) fn summary(status: &Status) -> String {
    let left = time(status.remaining.unwrap_or_default());
    let holder = match &status.holders[..] {
        [holder] => holder.party.to_string(),
        holders => format!("{} holders", holders.len()),
    };
    match status.state {
        State::Free => "free".into(),
        State::Held(Mode::Exclusive) => format!("held by {holder}"),
        State::Held(Mode::Read) => format!("shared by {holder}"),
        State::Held(Mode::Permits(permits)) => format!("{permits} permits, held by {holder}"),
        State::MinHold => format!("kept for {left} more by the min-hold of {holder}"),
        State::Data => "data with no expiry, not a lock".into(),
        _ => format!("foreign (another kind of client's lock, or a cached value), {left} left"),
    }
}

pub(crate) fn details(status: &Status) -> String {
    let row = |role: String, party: &Party, held: String, left: String| {
        let (mode, host) = (name(State::Held(party.mode)), word(&party.host));
        let (pid, label) = (party.pid, word(&party.label));
        format!("{role}\t{mode}\t{host}\t{pid}\t{held}\t{left}\t{label}")
    };
    let holders = status.holders.iter();
    let holders = holders.map(|it| row("holder".into(), &it.party, held(it), time(it.remaining)));
    let waiters = status.waiters.iter().zip(1..);
    let waiters =
        waiters.map(|(it, place)| row(format!("waiter {place}"), it, "-".into(), "-".into()));
    let rows: Vec<_> = holders.chain(waiters).collect();

    let mut text = format!("{}: {}\n", word(&status.key), summary(status));
    if !rows.is_empty() {
        text += &table("ROLE\tMODE\tHOST\tPID\tHELD\tLEFT\tLABEL", rows);
    }
    let unlisted = status.queued.saturating_sub(status.waiters.len());
    for (count, what) in
        [(unlisted, "more in the queue"), (status.sleeping, "waiting for a notification")]
    {
        if count > 0 {
            text += &format!("{count} {what}\n");
        }
    }
    text
}

/// One row for each holder.
pub(crate) fn overview(locks: &[Status]) -> String {
    let rows = locks.iter().flat_map(|status| {
        let (key, state, queued) = (word(&status.key), name(status.state), status.queued);
        status.holders.iter().map(move |holder| {
            let Party { host, pid, label, .. } = &holder.party;
            let (host, label) = (word(host), word(label));
            let (held, left) = (held(holder), time(holder.remaining));
            format!("{key}\t{state}\t{host}\t{pid}\t{held}\t{left}\t{queued}\t{label}")
        })
    });
    table("KEY\tSTATE\tHOST\tPID\tHELD\tLEFT\tWAITERS\tLABEL", rows)
}

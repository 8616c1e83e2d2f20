//! A lock's status as a table and as JSON.

use std::time::Duration;

use redis_synchronized::{Mode, Party, State, Status};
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
    #[serde(skip_serializing_if = "Option::is_none")]
    remaining_ms: Option<u128>,
}

impl<'a> From<&'a Status> for Lock<'a> {
    fn from(status: &'a Status) -> Self {
        let process = |party: &'a Party, remaining: Option<Duration>| Process {
            host: &party.host,
            pid: party.pid,
            label: &party.label,
            mode: name(State::Held(party.mode)),
            remaining_ms: remaining.map(|it| it.as_millis()),
        };
        let holders = status.holders.iter();
        let holders = holders.map(|it| process(&it.party, Some(it.remaining)));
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
    let row = |role: String, party: &Party, left: String| {
        let (mode, host) = (name(State::Held(party.mode)), word(&party.host));
        let (pid, label) = (party.pid, word(&party.label));
        format!("{role}\t{mode}\t{host}\t{pid}\t{left}\t{label}")
    };
    let holders = status.holders.iter();
    let holders = holders.map(|it| row("holder".into(), &it.party, time(it.remaining)));
    let waiters = status.waiters.iter().zip(1..);
    let waiters = waiters.map(|(it, place)| row(format!("waiter {place}"), it, "-".into()));
    let rows: Vec<_> = holders.chain(waiters).collect();

    let mut text = format!("{}: {}\n", word(&status.key), summary(status));
    if !rows.is_empty() {
        text += &table("ROLE\tMODE\tHOST\tPID\tLEFT\tLABEL", rows);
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
            let (host, label, left) = (word(host), word(label), time(holder.remaining));
            format!("{key}\t{state}\t{host}\t{pid}\t{left}\t{queued}\t{label}")
        })
    });
    table("KEY\tSTATE\tHOST\tPID\tLEFT\tWAITERS\tLABEL", rows)
}

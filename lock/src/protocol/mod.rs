//! The protocol: which script runs on which keys, and what its reply means.
//!
//! The logic is in `lua/`. Whatever is stored in Redis is format version 1, which `docs/protocol.md`
//! describes and every later release must read.

mod key;
mod token;

use std::sync::LazyLock;
use std::time::Duration;

use redis::Value;

pub(crate) use self::key::Key;
pub(crate) use self::token::{KeyValue, TokenGenerator, held_and_kept};
pub use self::token::{Mode, Party};
use crate::error::Error;
use crate::transport::{Consistency, Request, Script, decode};

/// The script in `lua/$name.lua`, after the parts of `lua/shared/` that it uses.
macro_rules! script {
    ($name:literal $(, $part:literal)*) => {{
        static SCRIPT: LazyLock<Script> = LazyLock::new(|| {
            Script::new(concat!(
                $(include_str!(concat!("lua/shared/", $part, ".lua")),)*
                include_str!(concat!("lua/", $name, ".lua")),
            ))
        });
        &*SCRIPT
    }};
}

macro_rules! queue_request {
    ($name:literal, $key:expr) => {
        request(
            script!($name, "base", "holders", "queue"),
            $key,
            &["group", "waiters", "queue", "sleepers"],
        )
    };
}

fn request(script: &'static Script, key: &Key, helpers: &[&'static str]) -> Request {
    let request = Request::script(script, 1 + helpers.len(), key.slot).arg(&**key.name());
    helpers.iter().fold(request, |request, role| request.arg(key.helper(role)))
}

/// Rounded up, so that Redis never lets go before the holder does.
fn millis(duration: Duration) -> u64 {
    duration.as_nanos().div_ceil(1_000_000) as u64
}

/// Most scripts answer 1 for yes and 0 for no.
pub(crate) fn is_yes(reply: &Value) -> bool {
    matches!(reply, Value::Int(1..))
}

/// What a grant writes: the key is set for `length`, which `min_hold` can make more than `ttl`.
#[derive(Clone, Copy)]
pub(crate) struct Grant {
    pub(crate) ttl: Duration,
    pub(crate) length: Duration,
}

fn free(key: &Key, token: &str, length: Duration) -> Request {
    request(script!("fast_path"), key, &["waiters"]).arg(token).arg(millis(length)).mergeable(2)
}

pub(crate) fn take(key: &Key, token: &str, grant: Grant) -> Request {
    free(key, token, grant.length).with_consistency(Consistency::Grant(grant.ttl))
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Step {
    Try,
    Join,
    Poll,
}

pub(crate) fn acquire(key: &Key, token: &str, grant: Grant, channel: &str, step: Step) -> Request {
    let step = match step {
        Step::Try => "try",
        Step::Join => "join",
        Step::Poll => "poll",
    };
    let request = queue_request!("acquire", key).arg(token).arg(millis(grant.length));
    request.arg(channel).arg(step).with_consistency(Consistency::Grant(grant.ttl))
}

/// The reply to [`acquire`].
pub(crate) enum Answer {
    Granted,
    /// `place` counts from 0, and is `None` outside the queue.
    Busy {
        by: KeyValue,
        left: Duration,
        place: Option<u32>,
    },
    /// The token is in no line, and must never be used again.
    Gone,
    /// The key has no expiry.
    Data,
    /// Others share the key in another mode.
    Mismatch(KeyValue),
}

impl Answer {
    pub(crate) fn of(reply: Value) -> Result<Self, Error> {
        if is_yes(&reply) {
            return Ok(Self::Granted);
        }
        let (state, left, holder, place): (String, i64, Vec<u8>, i64) = decode(reply)?;
        let by = KeyValue::of(&String::from_utf8_lossy(&holder));
        let left = Duration::from_millis(left.try_into().unwrap_or(0));
        Ok(match state.as_str() {
            "gone" => Self::Gone,
            "data" => Self::Data,
            "mismatch" => Self::Mismatch(by),
            _ => Self::Busy { by, left, place: place.try_into().ok() },
        })
    }
}

pub(crate) fn release_uncontended(key: &Key, token: &str) -> Request {
    free(key, token, Duration::ZERO)
}

/// Names one key, so it works while the slot moves. Waiters find the lock free by polling.
pub(crate) fn release_single_key(key: &Key, token: &str) -> Request {
    request(script!("release_single_key"), key, &[]).arg(token)
}

pub(crate) fn release(key: &Key, token: &str, keep: Duration, entered: bool) -> Request {
    queue_request!("release", key).arg(token).arg(millis(keep)).arg(entered)
}

pub(crate) fn renew(key: &Key, token: &str, length: Duration) -> Request {
    request(script!("renew"), key, &[])
        .arg(token)
        .arg(millis(length))
        .with_consistency(Consistency::Replicated)
}

/// Whether [`renew`] found a group, so that [`renew_shared`] must look.
pub(crate) fn is_shared(reply: &Value) -> bool {
    *reply == Value::Int(-1)
}

pub(crate) fn renew_shared(key: &Key, token: &str, length: Duration) -> Request {
    let request = request(script!("renew_shared", "base", "holders"), key, &["group"]);
    request.arg(token).arg(millis(length)).with_consistency(Consistency::Replicated)
}

/// Makes a new fence, or records `known`.
pub(crate) fn fence(key: &Key, token: &str, known: Option<u64>) -> Request {
    let request = request(script!("fence", "base"), key, &["fence"]);
    request.arg(token).arg(known.unwrap_or(0)).with_consistency(Consistency::Replicated)
}

pub(crate) fn downgrade(key: &Key, token: &str) -> Request {
    queue_request!("downgrade", key).arg(token).with_consistency(Consistency::Replicated)
}

pub(crate) fn sleep(key: &Key, holder: &str, sleeper: &str, channel: &str) -> Request {
    queue_request!("sleep", key)
        .arg(holder)
        .arg(sleeper)
        .arg(channel)
        .with_consistency(Consistency::Replicated)
}

pub(crate) fn wake(key: &Key, sleeper: &str) -> Request {
    queue_request!("wake", key).arg(sleeper)
}

pub(crate) fn notify(key: &Key, holder: &str, count: u32) -> Request {
    queue_request!("notify", key).arg(holder).arg(count).with_consistency(Consistency::Replicated)
}

/// The channel on which a client hears of grants. `id` is new for each connection.
pub(crate) fn channel(id: &str) -> String {
    format!("redis-synchronized:{id}")
}

/// The token and the key in a message on that channel.
pub(crate) fn read_grant(message: &str) -> Option<(&str, &str)> {
    message.split_once('\n')
}

/// What the holder of a lock waits for.
pub(crate) struct WaitForEdge {
    /// The same for all of one wait.
    pub(crate) wait_id: String,
    /// Rises while the wait goes on.
    pub(crate) heartbeat: u64,
    /// With its client's prefix.
    pub(crate) wanted: String,
}

impl WaitForEdge {
    pub(crate) fn query(key: &Key) -> Request {
        request(script!("blocked", "base"), key, &["blocked"])
    }

    pub(crate) fn record(&self, key: &Key, holder: &str) -> Request {
        Self::query(key)
            .arg(holder)
            .arg(format!("{}\n{}\n{}", self.wait_id, self.heartbeat, self.wanted))
    }

    pub(crate) fn of(reply: Value) -> Option<(Party, Self)> {
        let text: String = decode(reply).ok()?;
        let mut lines = text.splitn(4, '\n');
        let (holder, wait_id) = (Party::of(lines.next()?)?, lines.next()?.to_owned());
        let (heartbeat, wanted) = (lines.next()?.parse().ok()?, lines.next()?.to_owned());
        Some((holder, Self { wait_id, heartbeat, wanted }))
    }
}

/// The reply to [`Snapshot::query`].
pub(crate) struct Snapshot {
    /// Empty unless it is ours.
    pub(crate) value: String,
    /// As `PTTL` gives it: -1 without an expiry, -2 without a key.
    pub(crate) left: i64,
    pub(crate) members: Vec<(String, u64)>,
    pub(crate) queue: Vec<String>,
    pub(crate) queued: usize,
    pub(crate) asleep: usize,
}

impl Snapshot {
    pub(crate) fn query(key: &Key, most: usize) -> Request {
        queue_request!("status", key).arg(most)
    }

    pub(crate) fn of(reply: Value) -> Result<Self, Error> {
        let (value, left, members, queue, queued, asleep): (Vec<u8>, _, _, _, _, _) =
            decode(reply)?;
        let value = String::from_utf8_lossy(&value).into_owned();
        Ok(Self { value, left, members, queue, queued, asleep })
    }
}

/// Every value of ours at a lock's key starts with this.
pub(crate) const MAGIC: &str = "rs1 ";

/// Whether a key is a helper, some of which hold values that start like a lock's.
pub(crate) fn is_helper(key: &str) -> bool {
    key.rsplit_once(":~blocked:").is_some_and(|(_, digits)| digits.len() == 6)
}

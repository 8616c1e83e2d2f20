//! One function for each script in `lua/`. It gives the script's keys and arguments, and the type of
//! its reply. The script's own header says what it does.

use std::marker::PhantomData;
use std::sync::LazyLock;
use std::time::Duration;

use super::key::Key;
use super::reply::{AcquireReply, HolderReply, RenewReply, Snapshot, TakeReply, WaitForEdge};
use super::token::{Party, Token, millis};
use crate::options::LeaseOptions;
use crate::transport::{Consistency, Request, Script};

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

/// A request for a script that uses all of `lua/shared/`, with the keys that those parts expect.
macro_rules! queue_request {
    ($name:literal, $key:expr) => {
        request(
            script!($name, "base", "holders", "queue"),
            $key,
            &["group", "waiters", "queue", "sleepers"],
        )
    };
}

/// A script call that is ready to send, and whose reply is an `R`.
pub(crate) struct Call<R> {
    request: Request,
    purpose: Purpose,
    reply: PhantomData<fn() -> R>,
}

/// What depends on a call's reply. That decides what a server must confirm, and how a quorum votes.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Purpose {
    /// A new lease of this `ttl`.
    Grant(Duration),
    /// The same, where a refusal names the holder and is final.
    GrantOrHolder(Duration),
    /// The next deadline of a lease.
    Renewal,
    /// Anything else that a lease's holder does.
    HeldLease,
    /// No holder: the call reads, or gives something up.
    Other,
}

impl<R> Call<R> {
    fn new(request: Request, purpose: Purpose) -> Self {
        let consistency = match purpose {
            Purpose::Grant(ttl) | Purpose::GrantOrHolder(ttl) => Consistency::Grant(ttl),
            Purpose::Renewal | Purpose::HeldLease => Consistency::Replicated,
            Purpose::Other => Consistency::None,
        };
        Self { request: request.with_consistency(consistency), purpose, reply: PhantomData }
    }

    /// Has the replicas acknowledge a call that would not need it.
    pub(crate) fn replicated(self) -> Self {
        Self { request: self.request.with_consistency(Consistency::Replicated), ..self }
    }

    pub(super) fn purpose(&self) -> Purpose {
        self.purpose
    }

    pub(super) fn into_request(self) -> Request {
        self.request
    }
}

fn request(script: &'static Script, key: &Key, helpers: &[&'static str]) -> Request {
    let mut request = Request::script(script, 1 + helpers.len(), key.slot()).arg(&**key.name());
    for role in helpers {
        request = request.arg(key.helper(role));
    }
    request
}

fn fast_path(key: &Key, token: &Token, millis: u64) -> Request {
    request(script!("fast_path"), key, &["waiters"]).arg(token.as_str()).arg(millis).mergeable()
}

/// Takes a lock that is free and that nobody waits for.
pub(crate) fn take(key: &Key, token: &Token, options: LeaseOptions) -> Call<TakeReply> {
    Call::new(fast_path(key, token, millis(options.ttl())), Purpose::Grant(options.ttl()))
}

/// What a call of [`acquire`] does.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Step {
    /// Takes the lock if that overtakes nobody.
    Try,
    /// The same, or else joins the queue. It is sent once for a token, and never again.
    Join,
    /// Claims the lock if it was handed to the token, or else is the token's heartbeat.
    Poll,
}

/// One step towards a lock. A hand-over to the token is announced on `channel`.
pub(crate) fn acquire(
    key: &Key,
    token: &Token,
    options: LeaseOptions,
    channel: Option<&str>,
    step: Step,
) -> Call<AcquireReply> {
    let step = match step {
        Step::Try => "try",
        Step::Join => "join",
        Step::Poll => "poll",
    };
    let request = queue_request!("acquire", key)
        .arg(token.as_str())
        .arg(millis(options.ttl()))
        .arg(channel.unwrap_or_default())
        .arg(step);
    Call::new(request, Purpose::GrantOrHolder(options.ttl()))
}

/// Frees a lock that the token holds alone and that nobody waits for. The reply is whether it did.
pub(crate) fn release_uncontended(key: &Key, token: &Token) -> Call<bool> {
    Call::new(fast_path(key, token, 0), Purpose::Other)
}

/// Frees a lock that the token holds alone, and serves nobody: waiters find it free when they poll.
/// It names one key, so it works while the slot moves. The reply is whether it did.
pub(crate) fn release_single_key(key: &Key, token: &Token) -> Call<bool> {
    Call::new(request(script!("release_single_key"), key, &[]).arg(token.as_str()), Purpose::Other)
}

/// Releases a lock that code has run under, and serves the queue. The key stays taken for
/// `min_hold_left`. The reply is whether the token held the lock.
pub(crate) fn release(key: &Key, token: &Token, min_hold_left: Duration) -> Call<bool> {
    let request = release_request(key, token).arg(millis(min_hold_left)).arg(true);
    Call::new(request, Purpose::Other)
}

/// Ends whatever the token has, a hold or a place in the queue, when no code will act on it. A
/// notification that it got goes to another sleeper. The reply is whether the token held the lock.
pub(crate) fn withdraw(key: &Key, token: &Token) -> Call<bool> {
    Call::new(release_request(key, token).arg(0).arg(false), Purpose::Other)
}

fn release_request(key: &Key, token: &Token) -> Request {
    queue_request!("release", key).arg(token.as_str())
}

/// Makes the lease last for `length` from now, at least.
pub(crate) fn renew(key: &Key, token: &Token, length: Duration) -> Call<RenewReply> {
    let request = request(script!("renew"), key, &[]);
    Call::new(request.arg(token.as_str()).arg(millis(length)), Purpose::Renewal)
}

/// [`renew`] for an exclusive holder that waits for the outcome.
pub(crate) fn extend(key: &Key, token: &Token, length: Duration) -> Call<HolderReply<()>> {
    Call::new(renew(key, token, length).request, Purpose::HeldLease)
}

/// For a member of a quorum that has answered a `renewal` with no: sets the token there.
pub(super) fn restore(renewal: &Request) -> Request {
    renewal.with_script(script!("restore"))
}

/// [`renew`] for a member of a group.
pub(crate) fn renew_shared(key: &Key, token: &Token, length: Duration) -> Call<RenewReply> {
    let request = request(script!("renew_shared", "base", "holders"), key, &["group"]);
    Call::new(request.arg(token.as_str()).arg(millis(length)), Purpose::HeldLease)
}

/// Makes a new fence, or records one that is `known` from elsewhere.
pub(crate) fn fence(key: &Key, token: &Token, known: Option<u64>) -> Call<HolderReply<u64>> {
    let request = request(script!("fence", "base"), key, &["fence"]);
    Call::new(request.arg(token.as_str()).arg(known.unwrap_or(0)), Purpose::HeldLease)
}

pub(crate) fn downgrade(key: &Key, token: &Token) -> Call<HolderReply<()>> {
    Call::new(queue_request!("downgrade", key).arg(token.as_str()), Purpose::HeldLease)
}

/// Frees the `holder`'s lock and adds `sleeper` to the sleepers, in one step.
pub(crate) fn sleep(
    key: &Key,
    holder: &Token,
    sleeper: &Token,
    channel: Option<&str>,
) -> Call<HolderReply<()>> {
    let request = queue_request!("sleep", key).arg(holder.as_str()).arg(sleeper.as_str());
    Call::new(request.arg(channel.unwrap_or_default()), Purpose::HeldLease)
}

/// Moves a sleeper whose time is up to the queue. The reply is `false` if a notification came first.
pub(crate) fn wake(key: &Key, sleeper: &Token) -> Call<bool> {
    Call::new(queue_request!("wake", key).arg(sleeper.as_str()), Purpose::Other)
}

/// Moves up to `count` sleepers to the queue.
pub(crate) fn notify(key: &Key, holder: &Token, count: u32) -> Call<HolderReply<()>> {
    Call::new(queue_request!("notify", key).arg(holder.as_str()).arg(count), Purpose::HeldLease)
}

/// Reads what the lock's holder waits for.
pub(crate) fn read_edge(key: &Key) -> Call<Option<(Party, WaitForEdge)>> {
    Call::new(edge_request(key), Purpose::Other)
}

/// Records what the lock's `holder` waits for. The reply is always `false`.
pub(crate) fn write_edge(key: &Key, holder: &Token, edge: &WaitForEdge) -> Call<bool> {
    Call::new(edge_request(key).arg(holder.as_str()).arg(edge.encode()), Purpose::Other)
}

fn edge_request(key: &Key) -> Request {
    request(script!("blocked", "base"), key, &["blocked"])
}

/// Reads the lock, with at most `listed` of its holders and of its waiters.
pub(crate) fn status(key: &Key, listed: usize) -> Call<Snapshot> {
    Call::new(queue_request!("status", key).arg(listed), Purpose::Other)
}

/// Reads the lock, and fails where a grant of `ttl` would.
pub(crate) fn status_if_grantable(key: &Key, ttl: Duration) -> Call<Snapshot> {
    Call::new(status(key, 1).request, Purpose::Grant(ttl))
}

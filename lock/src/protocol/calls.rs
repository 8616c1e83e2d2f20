//! The calls of the scripts in `lua/`. Each method gives the script's keys and arguments, and the
//! type of its reply. The script's own header says what it does.

use std::ops::Range;
use std::sync::LazyLock;
use std::time::Duration;

use super::call::{Call, Purpose};
use super::condition::{Condition, LatchKeep};
use super::description::{DESCRIPTION_KEPT, Described};
use super::eviction::layout::{CurrentLayout, Layout};
use super::reply::{
    HasMark, HolderReply, LeaseEnding, Met, RenewReply, Snapshot, StepReply, TakeReply, WaitForEdge,
};
use super::token::{Success, Token, millis};
use crate::base::{Helper, Key, LeaseKind, LeaseOptions, Party};
use crate::connection::{Request, Script};
use crate::safety::PrimaryProof;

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

/// A script that uses the queue, and perhaps further parts.
macro_rules! queue_script {
    ($name:literal $(, $part:literal)*) => {
        script!($name, "base", "value", "holders", "queue" $(, $part)*)
    };
}

/// The helpers that such a script expects after the keys of `base.lua`.
const QUEUE_ROLES: [&str; 4] = ["group", "waiters", "queue", "sleepers"];
/// The same, and one for the id of a latch. A latch has no holder to be blocked, and on a cache release 0.2
/// would leave a helper with a new role behind for ever.
const LATCH_ROLES: [&str; 5] = ["group", "waiters", "queue", "sleepers", "blocked"];

/// The same, and the descriptions of holds and of waits.
const DESCRIBED_ROLES: [&str; 6] = ["group", "waiters", "queue", "sleepers", "inside", "behind"];

/// Where a job backs off, the pause after its first failure.
const FIRST_PAUSE_MS: u64 = 1000;

/// What a call of [`Calls::acquire`] does. The steps of a wait for a [`Condition`] are alike.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Step {
    /// Takes the lock if that overtakes nobody.
    Try,
    /// The same, or else joins the queue. It is sent once for a token, and never again.
    Join,
    /// Claims the lock if it was handed to the token, or else is the token's heartbeat.
    Poll,
}

/// What a call of [`Calls::fence`] asks for.
#[derive(Clone, Copy)]
pub(crate) enum Fences {
    One,
    /// Enough for the holders that a lease is passed to.
    Range,
    /// None: this one is known from elsewhere, and later ones must be above it.
    Known(u64),
}

/// Makes calls with the keys that a client's layout has at present.
#[derive(Clone, Copy)]
pub(crate) struct Calls<'a>(&'a CurrentLayout);

impl<'a> Calls<'a> {
    pub(super) fn new(layout: &'a CurrentLayout) -> Self {
        Self(layout)
    }

    /// Takes a lock that is free and that nobody waits for.
    pub(crate) fn take(self, key: &Key, token: &Token, options: LeaseOptions) -> Call<TakeReply> {
        Call::new(
            self.fast_path(key, token, FastPath::Take(options.ttl)),
            Purpose::Grant(options.ttl),
        )
    }

    /// [`take`](Self::take), with a range of fences for the lease.
    pub(crate) fn take_with_fences(
        self,
        key: &Key,
        token: &Token,
        options: LeaseOptions,
    ) -> Call<TakeReply> {
        Call::new(
            self.fast_path(key, token, FastPath::TakeWithFences(options.ttl)),
            Purpose::Grant(options.ttl),
        )
    }

    /// One step towards a lock. A hand-over to the token is announced on `channel`. If it `is_last`, a refusal
    /// has the holder's description.
    pub(crate) fn acquire(
        self,
        key: &Key,
        token: &Token,
        options: LeaseOptions,
        channel: Option<&str>,
        step: Step,
        is_last: bool,
    ) -> Call<StepReply<LeaseEnding>> {
        let roles = &DESCRIBED_ROLES[..QUEUE_ROLES.len() + usize::from(is_last)];
        let of = |script| {
            with_step(self.for_grant(script, key, roles), token, options.ttl, channel, step)
        };
        let LeaseKind::Once { keep, attempts, is_in_batch } = options.kind else {
            let request = of(queue_script!("acquire", "descriptions", "step"));
            return Call::new(request, Purpose::GrantOrHolder(options.ttl));
        };
        let request =
            of(queue_script!("acquire", "descriptions", "step", "attempts", "begin_attempt"))
                .arg(millis(keep))
                .arg(attempts.map_or(0, u64::from))
                .arg(if is_in_batch { FIRST_PAUSE_MS } else { 0 });
        Call::new(request, Purpose::GrantUnlessDone(options.ttl))
    }

    /// One step of a wait for `condition`. The token is told on `channel` when to look again.
    pub(crate) fn await_condition(
        self,
        key: &Key,
        token: &Token,
        options: LeaseOptions,
        channel: Option<&str>,
        step: Step,
        condition: Condition,
    ) -> Call<StepReply<Met>> {
        let of =
            |script| with_step(self.with_queue(script, key), token, options.ttl, channel, step);
        match condition {
            Condition::LatchOpen { count, keep } => {
                let request = with_step(self.latch_request(key), token, keep.closed, channel, step);
                Call::new(
                    request.arg(u64::from(count)).arg(millis(keep.open)),
                    Purpose::Grant(options.ttl),
                )
            }
            Condition::RoundComplete { round, answer, .. } => Call::new(
                of(queue_script!("barrier", "step")).arg(round).arg(answer.unwrap_or(0)),
                Purpose::HeldLease,
            ),
            Condition::Upgraded { reader } => Call::new(
                of(queue_script!("upgrade", "step")).arg(reader.as_str()),
                Purpose::Grant(options.ttl),
            ),
        }
    }

    /// Counts `name`, unless it has counted before. The reply is as to a wait that only tries.
    pub(crate) fn count_down(
        self,
        key: &Key,
        count: u32,
        keep: LatchKeep,
        name: &str,
        options: LeaseOptions,
    ) -> Call<StepReply<Met>> {
        let (token, latch) = (Token::unchecked(""), Condition::LatchOpen { count, keep });
        let Call { request, purpose, .. } =
            self.await_condition(key, &token, options, None, Step::Try, latch);
        Call::new(request.arg(name), purpose)
    }

    /// Releases the lock of a job that has succeeded, and marks the key as done for
    /// `keep`. The reply is whether the mark is there.
    pub(crate) fn mark_done(
        self,
        key: &Key,
        token: &Token,
        success: Success,
        keep: Duration,
    ) -> Call<bool> {
        let request =
            self.with_queue(queue_script!("mark_done", "attempts"), key).arg(token.as_str());
        Call::new(request.arg(millis(keep)).arg(&*token.done_mark(success)), Purpose::HeldLease)
    }

    /// Frees a lock that the token holds alone and that nobody waits for. The reply is whether it did.
    pub(crate) fn release_uncontended(self, key: &Key, token: &Token) -> Call<bool> {
        Call::new(self.fast_path(key, token, FastPath::Free), Purpose::Other)
    }

    /// Frees a lock that the token holds alone and that has no record, and serves nobody: waiters find it
    /// free when they poll. It names one key, so it works while the slot moves. The reply is whether it did.
    pub(crate) fn release_single_key(self, key: &Key, token: &Token) -> Call<bool> {
        Call::new(
            single_key(script!("release_single_key"), key).arg(token.as_str()),
            Purpose::Other,
        )
    }

    /// Releases a lock that code has run under, and serves the queue. The key stays taken for
    /// `min_hold_left`. The reply is whether the token held the lock.
    pub(crate) fn release(self, key: &Key, token: &Token, min_hold_left: Duration) -> Call<bool> {
        let request =
            self.release_request(key, token, &QUEUE_ROLES).arg(millis(min_hold_left)).arg(1);
        Call::new(request, Purpose::Other)
    }

    /// Ends whatever the token has, a hold or a place in the queue, when no code will act on it. A
    /// notification that it got goes to another sleeper. The reply is whether the token held the lock.
    pub(crate) fn withdraw(self, key: &Key, token: &Token) -> Call<bool> {
        if token.is_starting() {
            return self.withdraw_attempt(key, token);
        }
        Call::new(self.release_request(key, token, &QUEUE_ROLES).arg(0).arg(0), Purpose::Other)
    }

    /// [`withdraw`](Self::withdraw) for a job, whose attempt is not to count.
    pub(crate) fn withdraw_attempt(self, key: &Key, token: &Token) -> Call<bool> {
        Call::new(self.end_attempt(key, token).arg(0), Purpose::Other)
    }

    /// [`release`](Self::release) for a job with `once` that has failed. Its attempts are kept for `keep`.
    pub(crate) fn release_failed(
        self,
        key: &Key,
        token: &Token,
        exit_status: Option<u8>,
        keep: Duration,
    ) -> Call<bool> {
        let status = exit_status.map_or("-".to_owned(), |status| status.to_string());
        let request = self.end_attempt(key, token).arg(1).arg(&*status).arg(millis(keep));
        Call::new(request, Purpose::Other)
    }

    /// The reply is whether the job had any.
    pub(crate) fn forget_failures(self, key: &Key) -> Call<bool> {
        let script = script!("forget_failures", "base", "value", "holders", "attempts");
        Call::new(self.for_grant(script, key, &["group"]), Purpose::Other)
    }

    /// Replaces `token` with that of a `detached` hold, which lasts for `length` from now.
    pub(crate) fn detach(
        self,
        key: &Key,
        token: &Token,
        detached: &Token,
        length: Duration,
    ) -> Call<bool> {
        let request = self.for_grant(script!("detach", "base", "value"), key, &[]);
        let request = request.arg(token.as_str()).arg(millis(length)).arg(detached.as_str());
        Call::new(request, Purpose::HeldLease)
    }

    /// A cheap look at a job.
    pub(crate) fn has_mark(self, key: &Key) -> Call<HasMark> {
        Call::new(single_key(script!("peek"), key), Purpose::Other)
    }

    /// Those with the `ranks` among the names that have counted a latch down. An empty one may follow them.
    pub(crate) fn latch_names(self, key: &Key, ranks: Range<usize>) -> Call<Vec<String>> {
        let script = script!("latch_names", "base", "value");
        let request = with_base(script, key, Helpers::Record, &["group"]);
        Call::new(request.arg(ranks.start as u64).arg(ranks.end as u64 - 1), Purpose::Other)
    }

    /// [`withdraw`](Self::withdraw) for a done mark.
    pub(crate) fn remove_mark(self, key: &Key, mark: &Token) -> Call<bool> {
        Call::new(self.withdraw(key, mark).request, Purpose::RemoveMark)
    }

    /// [`withdraw`](Self::withdraw) for the `value` of a latch.
    pub(crate) fn remove_latch(self, key: &Key, value: &Token) -> Call<bool> {
        Call::new(self.release_request(key, value, &LATCH_ROLES).arg(0).arg(0), Purpose::Other)
    }

    /// Makes the lease last for `length` from now, at least.
    pub(crate) fn renew(self, key: &Key, token: &Token, length: Duration) -> Call<RenewReply> {
        match self.0.get() {
            Layout::Expiring => self.renew_key(key, token, length),
            Layout::OneIndex | Layout::IndexPerSlot => {
                Call::new(self.renew_in_group(key, token, length).request, Purpose::Renewal)
            }
        }
    }

    /// [`renew`](Self::renew) for an exclusive holder that waits for the outcome. Like any renewal, it also
    /// takes the note off the token of a job that has started.
    pub(crate) fn extend(
        self,
        key: &Key,
        token: &Token,
        length: Duration,
    ) -> Call<HolderReply<Option<PrimaryProof>>> {
        Call::new(self.renew(key, token, length).request, Purpose::HeldLease)
    }

    /// [`renew`](Self::renew) for a member of a group.
    pub(crate) fn renew_in_group(
        self,
        key: &Key,
        token: &Token,
        length: Duration,
    ) -> Call<RenewReply> {
        let request = self.for_holder(script!("extend", "base", "value", "holders"), key, "group");
        Call::new(request.arg(token.as_str()).arg(millis(length)), Purpose::HeldLease)
    }

    /// [`renew`](Self::renew) for the lock's own key alone.
    pub(crate) fn renew_key(self, key: &Key, token: &Token, length: Duration) -> Call<RenewReply> {
        let request = single_key(script!("renew"), key);
        Call::new(request.arg(token.as_str()).arg(millis(length)), Purpose::Renewal)
    }

    /// [`renew`](Self::renew) for the record alone. If the reply is no, the lease may still be held.
    pub(crate) fn renew_record(
        self,
        key: &Key,
        token: &Token,
        length: Duration,
    ) -> Call<RenewReply> {
        renew_helper(script!("renew_record", "base"), key, "record", token, length)
    }

    /// [`renew`](Self::renew) for a member's entry in its group alone.
    pub(crate) fn renew_member(
        self,
        key: &Key,
        token: &Token,
        length: Duration,
    ) -> Call<RenewReply> {
        renew_helper(script!("renew_member", "base"), key, "group", token, length)
    }

    /// [`renew_key`](Self::renew_key) for a group's marker, once the member has been renewed.
    pub(crate) fn renew_marker(
        self,
        key: &Key,
        token: &Token,
        length: Duration,
    ) -> Call<RenewReply> {
        Call::new(self.renew_key(key, token, length).request.arg("member"), Purpose::HeldLease)
    }

    /// The same for the marker in the record.
    pub(crate) fn renew_recorded_marker(
        self,
        key: &Key,
        token: &Token,
        length: Duration,
    ) -> Call<RenewReply> {
        Call::new(self.renew_record(key, token, length).request.arg("member"), Purpose::HeldLease)
    }

    pub(crate) fn fence(
        self,
        key: &Key,
        token: &Token,
        fences: Fences,
    ) -> Call<HolderReply<Range<u64>>> {
        let script = script!("fence", "base", "value", "fences");
        let request = self.for_holder(script, key, "fence").arg(token.as_str());
        let request = match fences {
            Fences::One => request.arg("one"),
            Fences::Range => request.arg("range"),
            Fences::Known(fence) => request.arg(fence),
        };
        Call::new(request, Purpose::HeldLease)
    }

    /// Whether the token holds the lock, alone or in a group.
    pub(crate) fn holds(self, key: &Key, token: &Token) -> Call<bool> {
        let request = self.for_holder(script!("holds", "base", "value", "holders"), key, "group");
        Call::new(request.arg(token.as_str()), Purpose::Other)
    }

    pub(crate) fn downgrade(self, key: &Key, token: &Token) -> Call<HolderReply<()>> {
        let request = self.with_queue(queue_script!("downgrade"), key);
        Call::new(request.arg(token.as_str()), Purpose::HeldLease)
    }

    /// Frees the `holder`'s lock and adds `sleeper` to the sleepers, in one step.
    pub(crate) fn sleep(
        self,
        key: &Key,
        holder: &Token,
        sleeper: &Token,
        channel: Option<&str>,
    ) -> Call<HolderReply<()>> {
        let request = self.with_queue(queue_script!("sleep"), key).arg(holder.as_str());
        Call::new(
            request.arg(sleeper.as_str()).arg(channel.unwrap_or_default()),
            Purpose::HeldLease,
        )
    }

    /// Moves a sleeper whose time is up to the queue. The reply is `false` if a notification came first.
    pub(crate) fn wake(self, key: &Key, sleeper: &Token) -> Call<bool> {
        Call::new(self.with_queue(queue_script!("wake"), key).arg(sleeper.as_str()), Purpose::Other)
    }

    /// Moves up to `count` sleepers to the queue.
    pub(crate) fn notify(self, key: &Key, holder: &Token, count: u32) -> Call<HolderReply<()>> {
        let request = self.with_queue(queue_script!("notify"), key);
        Call::new(request.arg(holder.as_str()).arg(u64::from(count)), Purpose::HeldLease)
    }

    /// Reads what the lock's holder waits for.
    pub(crate) fn read_edge(self, key: &Key) -> Call<Option<(Party, WaitForEdge)>> {
        Call::new(self.edge_request(key), Purpose::Other)
    }

    /// Records what the lock's `holder` waits for. The reply is always `false`.
    pub(crate) fn write_edge(self, key: &Key, holder: &Token, edge: &WaitForEdge) -> Call<bool> {
        Call::new(self.edge_request(key).arg(holder.as_str()).arg(&*edge.encode()), Purpose::Other)
    }

    /// Replaces the `old` description with the `new` one. Either may be empty.
    pub(crate) fn describe(self, key: &Key, kind: Described, old: &str, new: &str) -> Call<bool> {
        let request = Request::script(script!("describe", "base"), 1, key.slot())
            .arg(key.helper(kind.role()));
        Call::new(request.arg(old).arg(new).arg(millis(DESCRIPTION_KEPT)), Purpose::Other)
    }

    /// Reads the lock, with at most `listed` of its holders and of its waiters.
    pub(crate) fn status(self, key: &Key, listed: usize) -> Call<Snapshot> {
        // It writes nothing, and so needs no index.
        let request = with_base(
            queue_script!("status", "attempts", "descriptions"),
            key,
            Helpers::Record,
            &DESCRIBED_ROLES,
        );
        Call::new(request.arg(listed as u64), Purpose::Status)
    }

    /// Reads the lock, and fails where a grant of `ttl` would.
    pub(crate) fn status_if_grantable(self, key: &Key, ttl: Duration) -> Call<Snapshot> {
        let request = self.for_grant(
            queue_script!("status", "attempts", "descriptions"),
            key,
            &DESCRIBED_ROLES,
        );
        Call::new(request.arg(1), Purpose::Grant(ttl))
    }

    /// Lists up to `count` keys that are due to go from the index of `slot`, after the first `skipped`.
    pub(super) fn due(self, slot: u16, skipped: usize, count: usize) -> Request {
        let request = Request::script(script!("due", "base"), 1, slot).arg(self.index(slot));
        request.arg(skipped as u64).arg(count as u64)
    }

    /// Deletes the helper of `key` that has `role`, if it is due to go.
    pub(super) fn sweep(self, key: &Key, role: &'static str) -> Request {
        let request = Request::script(script!("sweep", "base"), 3, key.slot());
        request.arg(key.helper(role)).arg(key.helper(role)).arg(self.index(key.slot())).arg(role)
    }

    /// For a sweep, which runs only where there is one.
    fn index(self, slot: u16) -> Helper<'a> {
        self.0.index(slot).expect("a layout never loses its index")
    }

    fn fast_path(self, key: &Key, token: &Token, action: FastPath) -> Request {
        let index = self.0.index(key.slot());
        // A lease that was taken without a record has none to delete.
        let has_record = index.is_some() || !matches!(action, FastPath::Free);
        let has_fence = matches!(action, FastPath::TakeWithFences(_));
        let keys =
            2 + usize::from(has_record) + usize::from(index.is_some()) + usize::from(has_fence);
        let mut request = Request::script(script!("fast_path", "fences"), keys, key.slot())
            .keeping_records(index.is_some())
            .mergeable();
        request.push(&**key.name());
        request.push(key.helper("waiters"));
        if has_record {
            request.push(key.helper("record"));
        }
        if let Some(index) = index {
            request.push(index);
        }
        if has_fence {
            request.push(key.helper("fence"));
        }
        request.push(token.as_str());
        match action {
            FastPath::Free => request.push(0),
            FastPath::Take(ttl) => request.push(millis(ttl)),
            FastPath::TakeWithFences(ttl) => {
                request.push(itoa::Buffer::new().format(-millis(ttl).cast_signed()))
            }
        }
        request
    }

    fn latch_request(self, key: &Key) -> Request {
        self.for_grant(queue_script!("latch", "step"), key, &LATCH_ROLES)
    }

    fn release_request(self, key: &Key, token: &Token, roles: &[&'static str]) -> Request {
        let script = script!("release", "base", "value", "release_at_once", "holders", "queue");
        self.for_grant(script, key, roles).arg(token.as_str())
    }

    fn end_attempt(self, key: &Key, token: &Token) -> Request {
        let script = queue_script!("release", "attempts", "end_attempt");
        self.with_queue(script, key).arg(token.as_str()).arg(0)
    }

    fn edge_request(self, key: &Key) -> Request {
        self.for_holder(script!("blocked", "base", "value"), key, "blocked")
    }

    fn with_queue(self, script: &'static Script, key: &Key) -> Request {
        self.for_grant(script, key, &QUEUE_ROLES)
    }

    /// A script that may grant looks for a record on any server, since the policy can change before
    /// this client hears of it.
    fn for_grant(self, script: &'static Script, key: &Key, roles: &[&'static str]) -> Request {
        let helpers = self.0.index(key.slot()).map_or(Helpers::Record, Helpers::RecordAndIndex);
        with_base(script, key, helpers, roles)
    }

    /// While a slot moves, a script that names a missing key cannot run. So this one names a record
    /// only where there is one.
    fn for_holder(self, script: &'static Script, key: &Key, role: &'static str) -> Request {
        let helpers = self.0.index(key.slot()).map_or(Helpers::Neither, Helpers::RecordAndIndex);
        with_base(script, key, helpers, &[role])
    }
}

/// What `fast_path.lua` is to do with one lock.
#[derive(Clone, Copy)]
enum FastPath {
    Take(Duration),
    TakeWithFences(Duration),
    Free,
}

/// Which of the record and the index a script is given.
enum Helpers<'a> {
    Neither,
    Record,
    RecordAndIndex(Helper<'a>),
}

/// The keys that `lua/shared/base.lua` expects, and then the helpers that have `roles`.
fn with_base(
    script: &'static Script,
    key: &Key,
    helpers: Helpers,
    roles: &[&'static str],
) -> Request {
    let lock = &**key.name();
    let request = Request::script(script, 3 + roles.len(), key.slot()).arg(lock);
    let request = match helpers {
        Helpers::Neither => request.arg(lock).arg(lock),
        Helpers::Record => request.arg(key.helper("record")).arg(lock),
        Helpers::RecordAndIndex(index) => {
            request.keeping_records(true).arg(key.helper("record")).arg(index)
        }
    };
    roles.iter().fold(request, |request, role| request.arg(key.helper(role)))
}

fn renew_helper(
    script: &'static Script,
    key: &Key,
    role: &'static str,
    token: &Token,
    length: Duration,
) -> Call<RenewReply> {
    let request = Request::script(script, 1, key.slot()).arg(key.helper(role));
    Call::new(request.arg(token.as_str()).arg(millis(length)), Purpose::HeldLease)
}

/// Adds the arguments that `lua/shared/step.lua` expects.
fn with_step(
    request: Request,
    token: &Token,
    length: Duration,
    channel: Option<&str>,
    step: Step,
) -> Request {
    let step = match step {
        Step::Try => "try",
        Step::Join => "join",
        Step::Poll => "poll",
    };
    request.arg(token.as_str()).arg(millis(length)).arg(channel.unwrap_or_default()).arg(step)
}

fn single_key(script: &'static Script, key: &Key) -> Request {
    Request::script(script, 1, key.slot()).arg(&**key.name())
}

/// For a member of a quorum that has answered a `renewal` with no: sets the token there.
pub(super) fn restore(renewal: &Request) -> Request {
    renewal.with_script(script!("restore", "base", "value"))
}

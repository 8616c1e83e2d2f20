//! The words that tell apart errors of one kind, where no method of `Error` does and the message names no
//! setting or number. A change of wording is then one change here.

/// `Unavailable`: grants pause because the server has started or restarted.
pub(crate) const JUST_STARTED: &str = "just started";
/// `Unavailable`: a request has timed out.
pub(crate) const NO_ANSWER: &str = "no answer";
/// `Unavailable`: a dial has failed.
pub(crate) const CANNOT_CONNECT: &str = "cannot connect";
/// `Unavailable`: the primary refuses writes under `min-replicas-to-write`. These are Redis's own words.
pub(crate) const TOO_FEW_REPLICAS: &str = "good replicas";
/// `Unavailable`: the holder of a job's lock has not said that the job started.
pub(crate) const START_UNCONFIRMED: &str = "may not have started";
/// `Unavailable`: a job's lock is held by something that is not the job.
pub(crate) const NOT_STARTED: &str = "nobody has started";
/// `Unavailable`: a job has succeeded, and its mark is not confirmed.
pub(crate) const MARK_UNCONFIRMED: &str = "may run again";
/// `Usage`: a job's key holds a value of another program.
pub(crate) const FOREIGN_KEY: &str = "a key of its own";
/// `Deadlock`: the thread holds this lock in a way that cannot be entered again.
pub(crate) const NOT_REENTRANT: &str = "not re-entrant";
/// `Broken`: a member of the barrier has died.
pub(crate) const MEMBER_DIED: &str = "has died";
/// `Cancelled`: the client was shut down.
pub(crate) const SHUT_DOWN: &str = "shut down";
/// `Config`: the server's certificate is for another host. These are rustls's own words.
pub(crate) const WRONG_HOST: &str = "not valid for name";

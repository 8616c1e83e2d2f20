//! How a function with `once` ends, and which types it may return.
//!
//! The attribute calls either `check_once` or `default_on_done`, and method lookup tells a `Result` from
//! the rest. Each method has one bound at most, so a wrong return type is one error.

use super::returns::{Returns, ReturnsValue};
use crate::api::guard::Guard;
use crate::base::{Error, ErrorKind};

/// Whether `on_done` answers this failure to enter.
pub fn is_done(error: &Error) -> bool {
    error.kind() == ErrorKind::Done
}

/// The release of a function with `once`. After an `Err` the next caller is to run the job.
pub fn mark_done_unless<R>(is_err: fn(&R) -> bool) -> impl FnOnce(Guard, &R) -> Result<(), Error> {
    move |guard, value| if is_err(value) { guard.unlock() } else { guard.mark_done() }
}

impl<T, E> Returns<Result<T, E>> {
    /// Any `Result` will do, given `on_done`.
    pub fn check_once(&self) {}

    /// Makes what is returned without `on_done`.
    pub fn default_on_done(&self) -> fn() -> Result<T, E>
    where
        T: NeedsNoOnDone,
    {
        || Ok(T::UNIT)
    }
}

impl<R> ReturnsValue<R> {
    /// Compiles only for `()`.
    pub fn check_once(&self)
    where
        R: SuitsOnce,
    {
    }

    /// Makes what is returned without `on_done`.
    pub fn default_on_done(&self) -> fn() -> R
    where
        R: SuitsOnce,
    {
        || R::UNIT
    }
}

/// What a function with `once` may return, other than a `Result`.
#[diagnostic::on_unimplemented(
    message = "`once` is for a function that returns a `Result` or `()`, and this is `{Self}`",
    label = "this does not tell whether the job has succeeded",
    note = "return a `Result`: `Ok` marks the job as done, and after `Err` the next caller runs it"
)]
pub trait SuitsOnce {
    /// The type's only value.
    const UNIT: Self;
}

#[diagnostic::do_not_recommend]
impl SuitsOnce for () {
    const UNIT: Self = ();
}

/// What `Ok` may hold in a function that has `once` and no `on_done`.
#[diagnostic::on_unimplemented(
    message = "a call that finds the job done has no `{Self}` to return",
    label = "only `()` and `Result<(), E>` can do without `on_done`",
    note = "add `on_done = Ok(..)` to the attribute, to say what it returns then"
)]
pub trait NeedsNoOnDone {
    /// The type's only value.
    const UNIT: Self;
}

#[diagnostic::do_not_recommend]
impl NeedsNoOnDone for () {
    const UNIT: Self = ();
}

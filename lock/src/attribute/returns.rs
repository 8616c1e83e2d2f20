//! How a function reports a failure of its lock, which depends on its return type.

use std::marker::PhantomData;
use std::ops::Deref;

use crate::base::Error;

/// Chooses how a function that is declared to return `R` fails. Method lookup finds the methods
/// here if `R` is a `Result`, under any alias, and otherwise goes on to [`ReturnsValue`].
pub struct Returns<R>(ReturnsValue<R>);

impl<R> Returns<R> {
    /// The marker, for an `R` that [`ReturnsValue::infer`] settles.
    pub const NEW: Self = Self(ReturnsValue::NEW);
}

impl<T, E> Returns<Result<T, E>> {
    /// Returns the failure. With the bound on the `impl` instead, a `Result` whose error does not
    /// convert would compile, and panic.
    pub fn fail(&self, error: Error) -> Result<T, E>
    where
        E: FromLockError,
    {
        Err(E::from_lock_error(error))
    }

    /// Tells whether the body failed by itself.
    pub fn is_err(&self) -> fn(&Result<T, E>) -> bool {
        Result::is_err
    }
}

impl<R> Deref for Returns<R> {
    type Target = ReturnsValue<R>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

/// How a function fails when its return type has no room for an error.
pub struct ReturnsValue<R>(PhantomData<fn(R) -> R>);

impl<R> ReturnsValue<R> {
    /// The marker, for an `R` that [`Self::infer`] settles.
    pub const NEW: Self = Self(PhantomData);

    /// As the value of a branch that never runs, this makes `R` the function's return type, which
    /// cannot always be written in its body (`!`, `impl Trait`).
    pub fn infer(&self) -> R {
        unreachable!("only the type of this call is used")
    }

    /// Panics, as Java would throw.
    #[track_caller]
    pub fn fail(&self, error: Error) -> R {
        panic!("{error}")
    }

    /// A plain value is never a failure of the body's own.
    pub fn is_err(&self) -> fn(&R) -> bool {
        |_| false
    }
}

/// `From<Error>`, with a message that says what to do without it.
#[diagnostic::on_unimplemented(
    message = "a lock failure cannot be returned as `{Self}`",
    label = "this function returns `Err` when its lock fails",
    note = "add `on_error = |error| Err(..)` to the attribute, to say what it returns then",
    note = "or, if `{Self}` is a type of this crate, implement `From<redis_synchronized::Error>` for it"
)]
pub trait FromLockError {
    /// Converts the failure.
    fn from_lock_error(error: Error) -> Self;
}

#[diagnostic::do_not_recommend]
impl<E: From<Error>> FromLockError for E {
    fn from_lock_error(error: Error) -> Self {
        error.into()
    }
}

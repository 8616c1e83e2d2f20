//! What the code that `#[redis_synchronized]` writes calls. It is no public API: the macro crate
//! is pinned to this exact version.

use std::fmt::{self, Write};
use std::marker::PhantomData;
use std::ops::Deref;
use std::time::Duration;

use crate::body::BodyScope;
use crate::client::Client;
use crate::deadline::LazyDeadline;
use crate::error::{Error, ErrorKind};
use crate::global::global_within;
use crate::guard::Guard;
use crate::mode::Mode;
use crate::options::LockOptions;

/// Calls `function`, which locks into the cell and runs the body, and unlocks once all that it
/// owned has dropped. The bound also keeps the closure from being inferred as `FnMut`, which could
/// not return a borrow of a `&mut` parameter.
#[inline]
pub fn run<R, F: Fn(Error) -> R>(
    is_err: fn(&R) -> bool,
    on_error: F,
    function: impl FnOnce(&mut GuardCell, &F) -> R,
) -> R {
    let mut cell = GuardCell(None);
    let value = function(&mut cell, &on_error);
    match cell.0.map(|(_body, guard)| guard.unlock()) {
        Some(Err(lost)) if !is_err(&value) => on_error(lost),
        _ => value,
    }
}

/// Keeps the guard outside the closure that runs the body.
pub struct GuardCell(Option<(BodyScope, Guard)>);

impl GuardCell {
    /// Takes the lock, with the global client if there is no other.
    #[inline]
    pub fn enter(
        &mut self,
        client: Option<&Client>,
        keys: &[&str],
        settings: Settings,
    ) -> Result<&Guard, Error> {
        let Settings { mode, options, mistake } = settings;
        if let Some(mistake) = mistake {
            return Err(Error::usage(mistake).about_first(keys));
        }
        let mut deadline = LazyDeadline::NotStarted(options.wait_limit());
        let client = match client {
            Some(client) => client,
            None => global_within(&mut deadline).map_err(|error| error.about_first(keys))?,
        };
        let guard = Guard::acquire(client.handle(), keys, mode, &options, &mut deadline)?;
        Ok(&self.0.insert((BodyScope::enter(), guard)).1)
    }
}

/// Lets a reference or a smart pointer coerce to the client.
pub fn client(client: &Client) -> Option<&Client> {
    Some(client)
}

/// Whether `on_busy` answers this failure to enter.
pub fn is_busy(error: &Error) -> bool {
    error.kind() == ErrorKind::Busy
}

/// The attribute's options. Each method is named after its argument.
pub struct Settings {
    mode: Mode,
    options: LockOptions,
    /// What is wrong with a computed value, kept until the key is there to be named.
    mistake: Option<String>,
}

#[expect(missing_docs, reason = "the attribute's manual describes each")]
impl Settings {
    pub const DEFAULT: Self =
        Self { mode: Mode::Exclusive, options: LockOptions::new(), mistake: None };

    #[inline]
    pub fn ttl(self, time: &impl Time) -> Self {
        self.time("ttl", time, LockOptions::ttl)
    }

    #[inline]
    pub fn wait(self, time: &impl Time) -> Self {
        self.time("wait", time, LockOptions::wait)
    }

    #[inline]
    pub fn min_hold(self, time: &impl Time) -> Self {
        self.time("min_hold", time, LockOptions::min_hold)
    }

    #[inline]
    pub fn max_hold(self, time: &impl Time) -> Self {
        self.time("max_hold", time, LockOptions::max_hold)
    }

    #[inline]
    pub fn fair(self, fair: bool) -> Self {
        Self { options: self.options.fair(fair), ..self }
    }

    #[inline]
    pub fn reentrant(self, reentrant: bool) -> Self {
        Self { options: self.options.reentrant(reentrant), ..self }
    }

    #[inline]
    pub fn read(self) -> Self {
        Self { mode: Mode::Read, ..self }
    }

    #[inline]
    pub fn permits(self, permits: u32) -> Self {
        Self { mode: Mode::Permits(permits), ..self }
    }

    /// For a key that is a constant, in a function with these `parameters`. A macro cannot read a
    /// constant, so a template in it would lock its literal text, the same for every call.
    #[inline]
    pub fn constant_key(self, constant: &str, key: &str, parameters: &[&str]) -> Self {
        let placeholders = key.split('{').skip(1).filter_map(|rest| rest.split_once('}'));
        let mut roots = placeholders.filter_map(|(inside, _)| inside.split(['.', ':']).next());
        let Some(name) = roots.find(|root| parameters.contains(&root.trim())) else {
            return self;
        };
        let mistake = format!(
            "`{constant}` has a placeholder for `{name}`, but only a template that is written in the \
             attribute is filled in; write it there, or `key = {constant}.to_owned()` to keep the braces"
        );
        Self { mistake: Some(mistake), ..self }
    }

    #[inline]
    fn time(
        self,
        name: &str,
        time: &impl Time,
        set: fn(LockOptions, Duration) -> LockOptions,
    ) -> Self {
        match time.to_duration() {
            Ok(time) => Self { options: set(self.options, time), ..self },
            Err(cause) => Self { mistake: Some(format!("`{name}`: {cause}")), ..self },
        }
    }
}

/// What can be given as a duration.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a duration",
    label = "write seconds (10, 0.5), a string with a unit (\"250ms\") or a `Duration`"
)]
pub trait Time {
    /// The duration, or what is wrong with it.
    fn to_duration(&self) -> Result<Duration, String>;
}

macro_rules! impl_time {
    ($($type:ty),+ => |$time:ident| $convert:expr) => {$(
        #[diagnostic::do_not_recommend]
        impl Time for $type {
            #[inline]
            fn to_duration(&self) -> Result<Duration, String> {
                let $time = self;
                $convert
            }
        }
    )+};
}

impl_time!(Duration => |time| Ok(*time));
impl_time!(str, String => |text| rules::parse_duration(text));
// A number that is no duration goes on to `parse_duration` for the wording of the error.
impl_time!(f64 => |seconds| {
    Duration::try_from_secs_f64(*seconds).or_else(|_| rules::parse_duration(&seconds.to_string()))
});
impl_time!(u8, u16, u32, u64, usize, i8, i16, i32, i64, isize, f32 => |seconds| {
    (*seconds as f64).to_duration()
});

#[diagnostic::do_not_recommend]
impl<T: Time + ?Sized> Time for &T {
    fn to_duration(&self) -> Result<Duration, String> {
        T::to_duration(self)
    }
}

/// What can be given as a key.
#[diagnostic::on_unimplemented(
    message = "a key is a string, and this is `{Self}`",
    label = "this is not a string",
    note = "a value that has `Display` goes in a template, as in \"lock:account:{{id}}\"",
    note = "a list of keys that is known only at run time is locked with `Client::mutex_all`"
)]
pub trait Key {
    /// The Redis key.
    fn as_key(&self) -> &str;
}

#[diagnostic::do_not_recommend]
impl<T: AsRef<str> + ?Sized> Key for T {
    fn as_key(&self) -> &str {
        self.as_ref()
    }
}

/// Fills in a template. `format!` sizes its string by the fixed text alone, and would often
/// allocate a second time.
#[inline]
pub fn format(template: fmt::Arguments) -> String {
    let mut key = String::with_capacity(128);
    key.write_fmt(template).expect("the `Display` of a key's placeholder failed");
    key
}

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

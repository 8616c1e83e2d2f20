//! Turns what the attribute is given as a time into a `Duration`.

use std::time::Duration;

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

/// What can be given as `wait`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a duration",
    label = "write seconds (10, 0.5), a string with a unit (\"250ms\"), a `Duration` or an `Option<Duration>`"
)]
pub trait WaitLimit {
    /// The longest wait, or what is wrong with it.
    fn to_limit(&self) -> Result<Duration, String>;
}

#[diagnostic::do_not_recommend]
impl<T: Time + ?Sized> WaitLimit for T {
    #[inline]
    fn to_limit(&self) -> Result<Duration, String> {
        self.to_duration()
    }
}

/// `None` asks for no limit, which is not the same as leaving `wait` at its default.
#[diagnostic::do_not_recommend]
impl WaitLimit for Option<Duration> {
    #[inline]
    fn to_limit(&self) -> Result<Duration, String> {
        Ok(self.unwrap_or(Duration::MAX))
    }
}

#[diagnostic::do_not_recommend]
impl WaitLimit for &Option<Duration> {
    #[inline]
    fn to_limit(&self) -> Result<Duration, String> {
        (**self).to_limit()
    }
}

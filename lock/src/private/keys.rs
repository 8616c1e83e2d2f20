//! Turns what the attribute is given as keys into strings.

use std::fmt::{self, Write};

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

//! Turns what the attribute is given as keys into strings.

use std::fmt::{self, Write};

use smallvec::SmallVec;

/// What can be given as a key.
#[diagnostic::on_unimplemented(
    message = "a key is a string, and this is `{Self}`",
    label = "this is not a string",
    note = "a value that has `Display` goes in a template, as in \"lock:account:{{id}}\"",
    note = "a list of keys that is known only at run time goes in `keys`, as in `keys = names`"
)]
pub trait AsKey {
    /// The Redis key.
    fn as_key(&self) -> &str;
}

#[diagnostic::do_not_recommend]
impl<T: AsRef<str> + ?Sized> AsKey for T {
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

/// A list of up to this many keys stays off the heap.
const INLINE_KEYS: usize = 4;

/// The strings that `keys` gave.
pub struct Keys<K> {
    strings: SmallVec<[K; INLINE_KEYS]>,
    /// In place of a bound on `as_strs`, where a list of anything but strings would fail a second time.
    as_str: fn(&K) -> &str,
}

impl<K> Keys<K> {
    /// Reads the whole of `list`.
    #[inline]
    pub fn collect<L: KeyList<Key = K>>(list: L) -> Self {
        Self { strings: list.into_keys().collect(), as_str: L::as_str }
    }

    /// The Redis keys.
    #[inline]
    pub fn as_strs(&self) -> SmallVec<[&str; INLINE_KEYS]> {
        self.strings.iter().map(self.as_str).collect()
    }
}

/// What can be given as `keys`.
#[diagnostic::on_unimplemented(
    message = "`keys` takes a list of strings, and this is `{Self}`",
    label = "this is not a list of strings",
    note = "a single key goes in `key`",
    note = "make keys of other values with `keys = ids.iter().map(|id| format!(\"lock:account:{{id}}\"))`"
)]
pub trait KeyList {
    /// One of the strings.
    type Key;

    /// The strings.
    fn into_keys(self) -> impl Iterator<Item = Self::Key>;

    /// The Redis key.
    fn as_str(key: &Self::Key) -> &str;
}

#[diagnostic::do_not_recommend]
impl<L: IntoIterator<Item: AsRef<str>>> KeyList for L {
    type Key = L::Item;

    fn into_keys(self) -> impl Iterator<Item = Self::Key> {
        self.into_iter()
    }

    fn as_str(key: &Self::Key) -> &str {
        key.as_ref()
    }
}

// A macro sees no types, and only a method call can borrow one value and move another. So the
// attribute calls `__key_list` on the value of `keys`, and method lookup chooses among these traits.

/// A collection is borrowed, through any pointers, so that the body still has it.
pub trait BorrowedKeys {
    /// The collection.
    fn __key_list(&self) -> &Self {
        self
    }
}

impl<'a, C: ?Sized + 'a> BorrowedKeys for C where &'a C: IntoIterator {}

/// An iterator is used up.
pub trait IteratedKeys: Sized {
    /// The iterator.
    fn __key_list(self) -> Self {
        self
    }
}

impl<I: Iterator> IteratedKeys for I {}

/// A string goes on to the error of [`KeyList`], since the compiler's own would advise `chars()`.
pub trait NotKeys {
    /// The string.
    fn __key_list(&self) -> &Self {
        self
    }
}

impl NotKeys for str {}

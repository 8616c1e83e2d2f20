//! Refuses, at compile time, what could never work. The library checks again at run time, where
//! computed values are known too.

use std::num::NonZeroU32;
use std::time::Duration;

use proc_macro2::Span;
use quote::ToTokens;
use rules::{LEASE_RANGE, LEASE_RANGE_TEXT, MAX_KEY_BYTES};
use syn::{Error, Lit, Result, Signature, Type};

use crate::function::return_type;
use crate::parse::{Arguments, Key, Time, literal};

pub(crate) fn signature(signature: &Signature) -> Result<()> {
    const ASYNC: &str = "this lock blocks its thread, and would not cover an async function's \
                         work; put the attribute on a plain `fn`, and call that on a blocking thread";
    refuse(signature.asyncness, ASYNC)?;
    // `#[async_trait]` has run already, and has left this lifetime in place of the keyword.
    let mut lifetimes = signature.generics.lifetimes();
    let rewritten = lifetimes.any(|parameter| parameter.lifetime.ident == "async_trait");
    refuse(rewritten.then_some(&signature.ident), ASYNC)?;
    refuse(return_type(signature).filter(|ty| is_future(ty)), ASYNC)?;
    refuse(signature.constness, "a `const fn` cannot take a lock; remove `const`")
}

/// `impl Future`, `dyn Future` in any box, and the usual aliases. A type of the user's own may be
/// named `Future` too.
fn is_future(declared: &Type) -> bool {
    let text = declared.to_token_stream().to_string();
    let has = |word| text.split(|it: char| !it.is_alphanumeric()).any(|it| it == word);
    has("BoxFuture") || has("LocalBoxFuture") || (has("Future") && (has("dyn") || has("impl")))
}

pub(crate) fn arguments(arguments: &Arguments) -> Result<()> {
    keys(arguments)?;
    times(arguments)?;
    mode(arguments)
}

fn keys(arguments: &Arguments) -> Result<()> {
    if arguments.keys.is_empty() {
        refuse(arguments.key_list.as_ref(), "this list locks nothing; write at least one key")?;
        let message = "name the lock, as in `#[redis_synchronized(key = \"lock:account:{id}\")]`";
        return Err(Error::new(Span::call_site(), message));
    }
    for key in &arguments.keys {
        let Key::Template(key) = key else { continue };
        refuse(
            key.format.is_empty().then_some(&key.literal),
            "the key is empty; name the lock, as in \"lock:account:{id}\"",
        )?;
        refuse(
            (key.text.len() > MAX_KEY_BYTES).then_some(&key.literal),
            &format!("the key is over {} KiB; write a shorter one", MAX_KEY_BYTES / 1024),
        )?;
    }
    Ok(())
}

fn times(arguments: &Arguments) -> Result<()> {
    for (name, time) in arguments.times() {
        refuse(
            literal_where(time, |time| name != "wait" && !LEASE_RANGE.contains(&time)),
            &format!(
                "`{name}` must be {LEASE_RANGE_TEXT}; write seconds (10) or use a unit (\"500ms\")"
            ),
        )?;
    }
    if let Some(max_hold) = arguments.max_hold.as_ref().and_then(|time| time.value) {
        refuse(
            literal_where(&arguments.min_hold, |min_hold| min_hold > max_hold),
            "`min_hold` is longer than `max_hold`; shorten it, or raise `max_hold`",
        )?;
    }
    if arguments.wait.is_none() {
        refuse(
            arguments.name("on_busy"),
            "`on_busy` is returned when `wait` runs out; add `wait = 0` to only try, or a longer time",
        )?;
        refuse(
            arguments.name("min_hold"),
            "`min_hold` needs `wait`, or a second caller would wait it out and run again; \
             add `wait = 0` to skip that run",
        )?;
    }
    Ok(())
}

fn mode(arguments: &Arguments) -> Result<()> {
    let read = arguments.name("read").filter(|_| arguments.read);
    let permits = arguments.name("permits");
    refuse(
        read.and(permits),
        "`read` admits any number of holders and `permits` a fixed number; keep one of them",
    )?;
    let is_count = |count: &Lit| match count {
        Lit::Int(count) => count.base10_parse::<NonZeroU32>().is_ok(),
        _ => false,
    };
    let count = arguments.permits.as_ref().and_then(literal);
    refuse(
        count.filter(|count| !is_count(count)),
        "`permits` is how many may hold the key at once; write a whole number, 1 or more",
    )?;
    let Some(shared) = read.or(permits) else {
        return Ok(());
    };
    refuse(
        arguments.name("min_hold"),
        &format!("`min_hold` is for exclusive locks; remove it or `{shared}`"),
    )?;
    refuse(
        arguments.key_list.as_ref().and(Some(shared)),
        &format!("a list of keys is locked exclusively; remove `{shared}`, or give one key"),
    )
}

/// The tokens of a literal duration that is `wrong`.
fn literal_where(time: &Option<Time>, wrong: impl Fn(Duration) -> bool) -> Option<&syn::Expr> {
    let time = time.as_ref()?;
    wrong(time.value?).then_some(&time.written)
}

/// Fails at `offender`, if there is one.
fn refuse(offender: Option<impl ToTokens>, message: &str) -> Result<()> {
    offender.map_or(Ok(()), |tokens| Err(Error::new_spanned(tokens, message)))
}

#[cfg(test)]
mod tests {
    use quote::quote;

    // Not among the compile-fail cases, where the key would be a line of 4 KiB.
    #[test]
    fn a_key_may_have_4_kib_and_no_more() {
        let check = |length| {
            let key = "k".repeat(length);
            super::arguments(&crate::parse::arguments(quote!(key = #key), &[]).unwrap())
        };
        assert!(check(4096).is_ok());
        assert!(check(4097).unwrap_err().to_string().contains("4 KiB"));
    }
}

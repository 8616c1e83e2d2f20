//! The library's scripts, put together from their files as `lock/src/protocol/` does it.
//!
//! No other part of the suite names a Lua file. A name that does not exist fails to compile, and
//! `each_kind_of_request_is_recognised` fails if a script here is not the one that is sent.

use kit::Request;

macro_rules! lua {
    ($($name:literal),+) => {
        concat!($(include_str!(concat!("../../../lock/src/protocol/lua/", $name, ".lua"))),+)
    };
}

macro_rules! lua_with_queue {
    ($($name:literal),+) => {
        lua!("shared/base", "shared/value", "shared/holders", "shared/queue", $($name),+)
    };
}

/// Takes and releases locks that nobody waits for.
pub(crate) const UNCONTENDED: &str = lua!("fast_path");
/// Releases a lock by its key alone.
pub(crate) const RELEASE_ONE_KEY: &str = lua!("release_single_key");
pub(crate) const RENEW: &str = lua!("renew");
pub(crate) const FENCE: &str = lua!("shared/base", "shared/value", "shared/fences", "fence");
pub(crate) const BLOCKED: &str = lua!("shared/base", "shared/value", "blocked");
pub(crate) const ACQUIRE: &str = lua_with_queue!("shared/step", "acquire");
pub(crate) const RELEASE: &str = lua!(
    "shared/base",
    "shared/value",
    "shared/release_at_once",
    "shared/holders",
    "shared/queue",
    "release"
);
pub(crate) const MARK_DONE: &str = lua_with_queue!("mark_done");
pub(crate) const LATCH: &str = lua_with_queue!("shared/step", "latch");
pub(crate) const BARRIER: &str = lua_with_queue!("shared/step", "barrier");
pub(crate) const UPGRADE: &str = lua_with_queue!("shared/step", "upgrade");
pub(crate) const WAKE: &str = lua_with_queue!("wake");

/// The arguments after the keys, if `request` runs the script `source`.
pub(crate) fn arguments<'a>(request: &'a Request, source: &str) -> Option<&'a [String]> {
    let [_, script, key_count, rest @ ..] = &request.words[..] else { return None };
    let by_source = request.is("EVAL") && script == source;
    let by_digest = request.is("EVALSHA") && script == redis::Script::new(source).get_hash();
    (by_source || by_digest).then(|| &rest[key_count.parse().unwrap()..])
}

//! Which keys a server may drop to free memory.

use std::fmt;

use redis::InfoDict;

/// What a server says of its eviction.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) enum Eviction {
    #[default]
    Never,
    /// With this `maxmemory-policy` it evicts only keys that have an expiry.
    Expiring(String),
    /// With this `maxmemory-policy` it may evict any key.
    AnyKey(String),
    /// Its `INFO` has no policy.
    Unstated,
    /// It denies `INFO`.
    Denied,
}

impl Eviction {
    /// Reads the reply to `INFO`.
    pub(crate) fn parse(info: &InfoDict) -> Self {
        // Redis Cloud has a limit, and does not show it.
        let has_limit = info.get::<u64>("maxmemory") != Some(0);
        let is_elasticache = info.get::<String>("os").is_some_and(|os| os == "Amazon ElastiCache");
        match info.get::<String>("maxmemory_policy") {
            Some(policy) if policy == "noeviction" || !has_limit => Self::Never,
            Some(policy) if policy.starts_with("volatile-") => Self::Expiring(policy),
            Some(policy) => Self::AnyKey(policy),
            // Kvrocks keeps its keys on disk.
            None if info.contains_key(&"kvrocks_version") => Self::Never,
            // Only the serverless kind can leave its policy out, and that is fixed.
            None if is_elasticache => Self::Expiring("volatile-lru".to_owned()),
            None => Self::Unstated,
        }
    }

    /// Whether a held lock is safe here, given a record where that is needed.
    pub(crate) fn is_safe(&self) -> bool {
        matches!(self, Self::Never | Self::Expiring(_))
    }

    /// A server that names no policy most likely has a cache's default. A user who is denied `INFO` is
    /// likely to be denied the index of records as well.
    pub(crate) fn needs_records(&self) -> bool {
        matches!(self, Self::Expiring(_) | Self::Unstated)
    }
}

/// What the server does, and any remedy, as the rest of a sentence that starts with the server.
impl fmt::Display for Eviction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Never => f.write_str("never evicts a key"),
            Self::Expiring(policy) => write!(
                f,
                "evicts only keys that expire ({}), so each lock has a record that does not; \
                 a client of release 0.1 or of another library is not protected",
                policy.escape_debug()
            ),
            Self::AnyKey(policy) => write!(
                f,
                "may evict a held lock (maxmemory-policy is {}); set that to noeviction or volatile-lru",
                policy.escape_debug()
            ),
            Self::Unstated => f.write_str(
                "shows no maxmemory-policy, so it may evict a held lock; \
                 use a server that shows one",
            ),
            Self::Denied => f.write_str(
                "denies INFO, so nothing shows that it never evicts a held lock; \
                 add +info to this ACL user",
            ),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_a_server_shows_is_read_as_safe() {
        let expiring = Eviction::Expiring("volatile-lru".into());
        for (fields, expected) in [
            ("maxmemory:0\nmaxmemory_policy:allkeys-lru", Eviction::Never),
            ("maxmemory:1\nmaxmemory_policy:noeviction", Eviction::Never),
            ("maxmemory:1\nmaxmemory_policy:volatile-lru", expiring.clone()),
            ("maxmemory_policy:volatile-lru", expiring.clone()),
            ("maxmemory_policy:allkeys-lfu", Eviction::AnyKey("allkeys-lfu".into())),
            ("maxmemory_policy:eviction", Eviction::AnyKey("eviction".into())),
            ("os:Amazon ElastiCache", expiring),
            ("kvrocks_version:2.14.0", Eviction::Never),
            ("maxmemory:0", Eviction::Unstated),
            ("", Eviction::Unstated),
        ] {
            assert_eq!(Eviction::parse(&InfoDict::new(fields)), expected, "{fields}");
        }
    }
}

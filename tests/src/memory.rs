//! Raw commands for a store in memory.

use redis::Value;
use redis_synchronized::testing::MemoryStore;

/// Runs a command. An error reply is a value.
pub fn query_memory(store: &MemoryStore, words: &[&str]) -> Value {
    redis::parse_redis_value(&store.__query(words)).expect("the reply is not RESP")
}

//! Java's `synchronized` across processes and hosts, on Redis.

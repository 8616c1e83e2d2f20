//! What the tests share: servers, child processes and faults.

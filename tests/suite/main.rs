//! The library against real servers and processes. It is one binary, so that it links once.

mod test_kit;
mod test_server;

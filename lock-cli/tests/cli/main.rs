//! Drives the real `redis-lock` against real servers.

mod doctor;
mod inspect;
mod run;
mod stopping;
mod support;
mod terminal;

//! Drives the real `redis-lock` against real servers.

mod doctor;
mod flock;
mod inspect;
mod limits;
mod login;
mod run;
mod stopping;
mod support;
mod terminal;

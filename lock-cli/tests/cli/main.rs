//! Drives the real `redis-lock` against real servers.

mod barrier;
mod doctor;
mod flock;
mod inspect;
mod latch;
mod limits;
mod login;
mod once;
mod outages;
mod recipes;
mod run;
mod states;
mod stopping;
mod support;
mod terminal;
mod weights;

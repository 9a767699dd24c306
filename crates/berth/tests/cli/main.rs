//! Tests through the real executable, with real daemons and real jobs. One binary, so that it links once.

mod durability;
mod gpus;
mod harness;
mod launch;
mod listing;
mod setup;
mod signals;
mod steps;
mod submit;
mod users;

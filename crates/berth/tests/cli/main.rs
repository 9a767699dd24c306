//! Tests through the real executable, with real daemons and real jobs. One binary, so that it links once.

mod durability;
mod faults;
mod gpus;
mod guides;
mod harness;
mod isolation;
mod launch;
mod listing;
mod network;
mod scripts;
mod setup;
mod signals;
mod site;
mod state;
mod steps;
mod submit;
mod users;

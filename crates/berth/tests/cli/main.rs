//! Tests through the real executable, with real daemons and real jobs. One binary, so that it links once.

mod harness;
mod listing;

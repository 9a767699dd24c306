//! The scheduler and the state machine together, driven in virtual time.

mod dependencies;
mod explanations;
mod generate;
mod histories;
mod invariants;
mod lab;
mod oracle;
mod order;
mod placement;
mod spelling;
mod troubled_nodes;

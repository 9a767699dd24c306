//! The gRPC services, their messages, and the one conversion between those and the model.

mod client;
pub mod frames;
mod messages;
pub mod socket;
mod wire;

pub use client::{Batches, Client};
pub use wire::{Message, Wire, from_status, to_status};

/// Generated from proto/.
#[expect(clippy::large_enum_variant, reason = "a message is converted as soon as it is decoded")]
pub mod pb {
    tonic::include_proto!("berth");
}

/// Above the largest script and environment together, and a listing of the largest cluster.
pub const LARGEST_MESSAGE: usize = 64 << 20;

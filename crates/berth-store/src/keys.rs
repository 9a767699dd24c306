//! Every key. All live in one tree, because sled's batches are atomic only within one.
//! Numbers are big-endian, so that keys sort as the numbers do.

use berth_model::{BlobId, JobId, StepKey, Timestamp};

pub const FORMAT: &[u8] = b"mformat";
pub const NEXT_JOB_ID: &[u8] = b"mnext";
pub const PARTITION_UPDATES: &[u8] = b"mpartitions";

/// Job id.
pub const LIVE: u8 = b'j';
/// Name.
pub const NODE: u8 = b'n';
/// Hash.
pub const BLOB: u8 = b'b';
/// Job id and attempt.
pub const ENDED: u8 = b'h';
/// Job id, attempt and step.
pub const STEP: u8 = b's';
/// An index of the ended records of arrays and heterogeneous jobs: family, task and job id.
pub const BY_FAMILY: u8 = b'a';
/// An index of ended records: end time, job id and attempt. The value is the user.
pub const BY_END: u8 = b'e';
/// The user and the key of a submission. The value is its job id and its time.
pub const RECEIPT: u8 = b'k';
/// The key of a long value, and the number of one of its further chunks.
pub const CHUNK: u8 = b'x';

pub fn of(prefix: u8, numbers: &[u32]) -> Vec<u8> {
    [prefix].into_iter().chain(numbers.iter().flat_map(|number| number.to_be_bytes())).collect()
}

/// The numbers in a key that [`of`] made.
pub fn numbers(key: &[u8]) -> Vec<u32> {
    key[1..].as_chunks().0.iter().map(|&bytes| u32::from_be_bytes(bytes)).collect()
}

pub fn live(id: JobId) -> Vec<u8> {
    of(LIVE, &[id.0])
}

pub fn receipt(user: berth_model::Uid, key: u64) -> Vec<u8> {
    of(RECEIPT, &[user.0, (key >> 32) as u32, key as u32])
}

pub fn node(name: &str) -> Vec<u8> {
    [&[NODE], name.as_bytes()].concat()
}

pub fn blob(id: BlobId) -> Vec<u8> {
    [&[BLOB][..], &id.0].concat()
}

pub fn step(key: StepKey) -> Vec<u8> {
    of(STEP, &[key.job.0, key.attempt, key.step.0])
}

pub fn by_end(end: Timestamp, id: JobId, attempt: u32) -> Vec<u8> {
    let end = end.0.max(0) as u64;
    of(BY_END, &[(end >> 32) as u32, end as u32, id.0, attempt])
}

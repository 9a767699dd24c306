//! A backup is every key and value, each after its length, and then an empty key and the hash of the rest.

use std::io::{Read, Write};
use std::path::Path;

use berth_model::{Change, Hold, JobId, JobState, Timestamp};

use crate::{Store, StoreError, damaged};

/// Ids that were given out after the backup was made must not be given again.
const ID_GAP: u32 = 1_000_000;

fn read_field(source: &mut impl Read, hasher: &mut blake3::Hasher) -> Result<Vec<u8>, StoreError> {
    let (mut length, mut field) = ([0; 4], Vec::new());
    source.read_exact(&mut length).map_err(|_| damaged("the backup is cut short"))?;
    source.take(u32::from_be_bytes(length).into()).read_to_end(&mut field)?;
    hasher.update(&field);
    Ok(field)
}

impl Store {
    /// What has been committed. No commit can happen meanwhile, so it is of one moment.
    pub fn back_up(&self, sink: &mut impl Write) -> Result<(), StoreError> {
        let mut hasher = blake3::Hasher::new();
        for entry in self.table.0.iter() {
            for field in <[_; 2]>::from(entry?) {
                hasher.update(&field);
                sink.write_all(&[&(field.len() as u32).to_be_bytes(), &*field].concat())?;
            }
        }
        sink.write_all(&[&[0; 4][..], hasher.finalize().as_bytes()].concat())?;
        Ok(sink.flush()?)
    }

    /// Fills a new store. Jobs may have run since the backup, so nothing in it starts again by itself.
    pub fn restore(dir: &Path, mut source: impl Read, now: Timestamp) -> Result<usize, StoreError> {
        let ((mut store, _), mut hasher) = (Self::open(dir, now)?, blake3::Hasher::new());
        loop {
            let key = read_field(&mut source, &mut hasher)?;
            if key.is_empty() {
                break;
            }
            store.table.0.insert(key, read_field(&mut source, &mut hasher)?)?;
        }
        let mut hash = [0; 32];
        if source.read_exact(&mut hash).is_err() || hasher.finalize() != hash {
            return Err(damaged("the backup does not match its checksum"));
        }
        let stored = store.load(now)?;
        let mut changes =
            vec![Change::NextJobId(JobId(stored.next_job_id.unwrap_or_default().0.saturating_add(ID_GAP)))];
        let held = stored.jobs.iter().filter(|job| job.state == JobState::Pending).count();
        changes.extend(
            stored
                .jobs
                .into_iter()
                .map(|job| Change::Job(berth_model::Job { hold: job.hold.or(Some(Hold::User)), ..job }.into())),
        );
        for mut node in stored.nodes {
            // With a spool that it does not know, the controller launches nothing again.
            node.boot_id.truncate(node.boot_id.find('/').unwrap_or(0));
            changes.push(Change::Node(node));
        }
        store.commit(&changes, now)?;
        Ok(held)
    }
}

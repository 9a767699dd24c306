//! Values of any length, in chunks.
//!
//! sled moves a page above about 128 KiB to a file that it never syncs, and a page holds up to 16
//! values. So a value is cut up: its key has the number of further chunks and then the first.

use std::collections::BTreeMap;

use berth_proto::Message;

use crate::{StoreError, damaged, keys, number};

const CHUNK_BYTES: usize = 4000;

/// `None` removes the key.
pub type Edits = BTreeMap<Vec<u8>, Option<Vec<u8>>>;

#[derive(Clone)]
pub struct Table(pub sled::Db);

fn chunk_key(key: &[u8], chunk: u32) -> Vec<u8> {
    [&[keys::CHUNK], key, &chunk.to_be_bytes()].concat()
}

fn split_head(head: &[u8]) -> Result<(u32, &[u8]), StoreError> {
    let (count, first) = head.split_at_checked(4).ok_or_else(|| damaged("it is too short"))?;
    Ok((number(count)?, first))
}

impl Table {
    pub fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, StoreError> {
        self.0.get(key)?.map(|head| self.join(key, &head)).transpose()
    }

    pub fn join(&self, key: &[u8], head: &[u8]) -> Result<Vec<u8>, StoreError> {
        let (further, first) = split_head(head)?;
        let mut value = first.to_vec();
        for chunk in 0..further {
            value.extend(&*self.0.get(chunk_key(key, chunk))?.ok_or_else(|| damaged("a part is missing"))?);
        }
        Ok(value)
    }

    pub fn records<T: Message>(
        &self,
        prefix: &[u8],
    ) -> impl DoubleEndedIterator<Item = Result<T, StoreError>> + use<'_, T> {
        self.0.scan_prefix(prefix).map(|entry| {
            let (key, head) = entry?;
            T::from_bytes(&self.join(&key, &head)?).map_err(damaged)
        })
    }

    /// Hands the edits to the operating system, all or none.
    pub fn apply(&self, edits: Edits) -> Result<(), StoreError> {
        let mut batch = sled::Batch::default();
        for (key, value) in edits {
            if let Some(head) = self.0.get(&key)? {
                (0..split_head(&head)?.0).for_each(|chunk| batch.remove(chunk_key(&key, chunk)));
            }
            let Some(value) = value else {
                batch.remove(key);
                continue;
            };
            let mut chunks = value.chunks(CHUNK_BYTES);
            let first = chunks.next().unwrap_or_default();
            let head = [&(chunks.len() as u32).to_be_bytes(), first].concat();
            (0..).zip(chunks).for_each(|(chunk, bytes)| batch.insert(chunk_key(&key, chunk), bytes));
            batch.insert(key, head);
        }
        self.0.apply_batch(batch)?;
        self.0.flush()?;
        Ok(())
    }
}

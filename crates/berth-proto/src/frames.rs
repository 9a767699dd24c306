//! Length-prefixed messages on a byte stream, for the processes of one machine.

use std::io;

use prost::Message;
use tokio::io::{AsyncRead, AsyncReadExt};

/// Collects bytes, and gives back whole messages.
#[derive(Default)]
pub struct Inbox {
    bytes: Vec<u8>,
    taken: usize,
}

pub fn frame(message: &impl Message) -> Vec<u8> {
    message.encode_length_delimited_to_vec()
}

impl Inbox {
    pub fn extend(&mut self, bytes: &[u8]) {
        self.compact();
        self.bytes.extend(bytes);
    }

    pub fn take<M: Message + Default>(&mut self) -> io::Result<Option<M>> {
        let mut rest = &self.bytes[self.taken..];
        let Ok(length) = prost::decode_length_delimiter(&mut rest) else { return Ok(None) };
        if length > crate::LARGEST_MESSAGE {
            return Err(io::ErrorKind::InvalidData.into());
        }
        let Some(body) = rest.get(..length) else { return Ok(None) };
        self.taken = self.bytes.len() - rest.len() + length;
        Ok(Some(M::decode(body)?))
    }

    /// The next message, or `None` once the stream has ended or broken. It loses nothing if it is cancelled.
    pub async fn receive<M: Message + Default>(&mut self, stream: &mut (impl AsyncRead + Unpin)) -> Option<M> {
        loop {
            if let Some(message) = self.take().ok()? {
                return Some(message);
            }
            self.compact();
            self.bytes.reserve(256);
            stream.read_buf(&mut self.bytes).await.ok().filter(|&count| count > 0)?;
        }
    }

    fn compact(&mut self) {
        self.bytes.drain(..std::mem::take(&mut self.taken));
    }
}

//! Disk space that is kept aside, because sled cannot go on after a write that fails.

use std::fs::File;
use std::path::{Path, PathBuf};

const RESERVED_BYTES: u64 = 32 << 20;
/// Above the largest batch that is likely, and a few of sled's segments.
const LOW_WATER: u64 = 16 << 20;

pub struct Reserve {
    dir: PathBuf,
    held: bool,
}

impl Reserve {
    pub fn new(dir: &Path) -> Self {
        let mut reserve =
            Self { dir: dir.into(), held: dir.join("reserve").metadata().is_ok_and(|file| file.len() > 0) };
        reserve.check();
        reserve
    }

    /// Gives the space up if the disk is nearly full, takes it back once there is room, and says whether it is held.
    pub fn check(&mut self) -> bool {
        let Ok(disk) = nix::sys::statvfs::statvfs(&self.dir) else { return true };
        let (free, path) = (disk.blocks_available() * disk.fragment_size(), self.dir.join("reserve"));
        if self.held && free < LOW_WATER {
            self.held = false;
            let _ = std::fs::remove_file(path);
        } else if !self.held && free >= RESERVED_BYTES + 2 * LOW_WATER {
            self.held = true;
            // Where a file system cannot set space aside, only the refusals protect it.
            let _ = File::create(path).map(|file| nix::fcntl::posix_fallocate(file, 0, RESERVED_BYTES as i64));
        }
        self.held
    }
}

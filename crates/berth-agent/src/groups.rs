//! Users' groups. Looking them up for every job would load the name service's libraries each time.

use std::collections::HashMap;
use std::ffi::CString;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use berth_proto::pb;

const KEPT_FOR: Duration = Duration::from_secs(10);

/// By name and primary group.
type Known = HashMap<(String, u32), (Instant, Vec<u32>)>;

#[derive(Default)]
pub struct Groups(Mutex<Known>);

impl Groups {
    pub fn of(&self, user: &pb::User) -> Vec<u32> {
        let look_up = || {
            let groups = nix::unistd::getgrouplist(&CString::new(user.name.as_str()).ok()?, user.gid.into()).ok()?;
            Some(groups.into_iter().map(u32::from).collect())
        };
        let mut known = self.0.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
        known.retain(|_, (since, _)| since.elapsed() < KEPT_FOR);
        let entry = known.entry((user.name.clone(), user.gid));
        entry.or_insert_with(|| (Instant::now(), look_up().unwrap_or(vec![user.gid]))).1.clone()
    }
}

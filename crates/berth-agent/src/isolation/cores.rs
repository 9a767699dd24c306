//! Which cores a job gets. The scheduler only counts them.

use itertools::Itertools;

use crate::inventory::Core;

/// Whole cores with this many threads, on one socket if one has room. `taken` has the first thread of each
/// core of each job, and whether that job is suspended. A running job's core is shared only where the
/// config declares more CPUs than there are.
pub fn choose(cores: &[Core], taken: impl Iterator<Item = (u32, bool)>, threads: usize) -> Vec<&Core> {
    if cores.is_empty() {
        return Vec::new();
    }
    let users = taken.counts();
    let load = |core: &Core| [false, true].map(|suspended| *users.get(&(core.threads[0], suspended)).unwrap_or(&0));
    let free = cores.iter().filter(|core| load(core) == [0, 0]);
    let room = free.flat_map(|core| core.threads.iter().map(|_| core.socket)).counts();
    let preference = |core: &&Core| {
        let room = room.get(&core.socket).copied().unwrap_or(0);
        (load(core), room < threads, room.abs_diff(threads), core.socket)
    };
    let mut given = 0;
    let is_needed = |core: &&Core| {
        given += core.threads.len();
        given - core.threads.len() < threads
    };
    cores.iter().sorted_by_key(preference).take_while(is_needed).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Two sockets of three cores, with two threads each.
    fn chosen(taken: &[u32], threads: usize) -> Vec<u32> {
        let cores = (0..6).map(|core| Core { socket: core / 3, threads: vec![core, core + 6] }).collect_vec();
        choose(&cores, taken.iter().map(|&core| (core, false)), threads).iter().map(|core| core.threads[0]).collect()
    }

    #[test]
    fn a_job_gets_whole_free_cores_on_the_fullest_socket_with_room() {
        assert_eq!(chosen(&[3], 3), [4, 5]);
        assert_eq!(chosen(&[0, 1], 4), [3, 4]);
        assert_eq!(chosen(&[0, 1], 8), [3, 4, 5, 2]);
    }

    #[test]
    fn with_none_free_it_shares_the_least_used() {
        assert_eq!(chosen(&[0, 0, 1, 1, 2, 3, 3, 4, 4, 5], 4), [2, 5]);
        assert_eq!(chosen(&[], 100).len(), 6);
    }

    #[test]
    fn a_suspended_jobs_core_is_taken_after_the_free_ones_and_before_a_running_jobs() {
        let cores = (0..3).map(|core| Core { socket: 0, threads: vec![core] }).collect_vec();
        let chosen = choose(&cores, [(0, false), (1, true)].into_iter(), 2);
        assert_eq!(chosen.iter().map(|core| core.threads[0]).collect_vec(), [2, 1]);
    }
}

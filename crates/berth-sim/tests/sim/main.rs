mod formats;
mod policies;
mod replays;
mod workload;

use berth_model::{Config, QueueOrder};
use strum::{Display, IntoStaticStr, VariantArray};

/// A name for a queue order and a reservation depth.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "lowercase")]
pub enum Policy {
    /// In order of submission, with a reservation for the first waiting job.
    Easy,
    /// In order of submission, with a reservation for every job, so that backfill delays none.
    Fifo,
    /// What the daemon does when its config does not say.
    Default,
}

impl Policy {
    pub fn apply(self, config: Config) -> Config {
        let (order, reservation_depth) = match self {
            Self::Easy => (QueueOrder::Fifo, 1),
            Self::Fifo => (QueueOrder::Fifo, u32::MAX),
            Self::Default => (Config::default().order, Config::default().reservation_depth),
        };
        Config { order, reservation_depth, ..config }
    }
}

//! The steps that touch the disk. Each does one bounded piece of work and returns.

mod commit;
mod erase;
mod flush;
mod forward;
mod load;
mod pack;
mod recover;
mod rewrite;
mod scrub;
mod sweep;

pub(crate) use erase::Erasure;
pub(crate) use load::{Loaded, replay_op};
pub(crate) use pack::Packer;
pub(crate) use recover::{RESTORING, initialize, random_id};
pub(crate) use scrub::Scrub;

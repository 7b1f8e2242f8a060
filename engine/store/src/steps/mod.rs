//! The steps that touch the disk. Each does one bounded piece of work and returns.

mod commit;
mod erase;
mod flush;
mod forward;
mod pack;
mod recover;
mod rewrite;
mod sweep;

pub(crate) use erase::Erasure;

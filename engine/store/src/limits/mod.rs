//! The limits of the whole engine, and how topics and callers share them.

mod admission;
mod creator;
mod footprint;
mod log_share;
mod owners;
mod shares;
mod space;

pub(crate) use self::admission::{Addition, check_topic_caps};
pub use self::creator::Creator;
pub(crate) use self::footprint::{Footprint, Footprints, Resource};
pub(crate) use self::log_share::LogShare;
pub(crate) use self::owners::Owners;
pub(crate) use self::shares::{OfCallers, OfTopics, Refusal};
pub(crate) use self::space::VolumeState;

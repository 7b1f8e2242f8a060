//! Topics of type `events`, which give each record to the readers that are present and keep
//! nothing.

mod listeners;
mod requests;

pub use self::listeners::Listener;
pub(crate) use self::listeners::Listeners;

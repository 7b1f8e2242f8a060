//! Topics of type `events`.

mod listeners;
mod requests;

pub use self::listeners::Listener;
pub(crate) use self::listeners::Listeners;

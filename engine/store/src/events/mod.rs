//! Topics of type `events`.

mod listeners;
mod requests;

pub(crate) use self::listeners::Audience;
pub use self::listeners::Listener;

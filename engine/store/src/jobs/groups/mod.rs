//! Groups, which work through a log as if it were a queue.

pub(crate) mod group;
pub(crate) mod inspect;
pub(crate) mod requests;
pub(crate) mod table;

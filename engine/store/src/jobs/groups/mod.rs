//! Groups, which work through a log as if it were a queue, and leave its records in place.
//!
//! `group.rs` is one group's state, `table.rs` is all of a topic's groups, and `requests.rs` makes,
//! moves and deletes them. Their workers claim and settle as a queue's do.

pub(crate) mod group;
pub(crate) mod inspect;
pub(crate) mod requests;
pub(crate) mod table;

//! `protect_unread`: the caps and the TTL take only what every declared group has settled, and a cap
//! that unread records fill refuses writes.

use std::sync::Arc;

use topics_protocol::Seq;

use super::scan::Limits;
use crate::format::Totals;
use crate::topic::{AppendError, Topic};

impl Topic {
    /// The declared group that is furthest behind, and the seq up to which it has settled every record.
    pub fn slowest_declared(&self) -> Option<(&Arc<str>, Seq)> {
        let places = self.groups.declared().map(|(name, group)| (name, group.open_above()));
        places.min_by_key(|(_, settled)| *settled)
    }

    /// `limits`, as they stand for this topic's groups.
    pub(crate) fn beside_groups(&self, limits: Limits) -> Limits {
        limits.sparing_unread(|| Some(self.slowest_declared()?.1))
    }

    /// What it can take without evicting a protected record, and whose record that would be.
    ///
    /// The size of the unread records is known only once they are all that is left. Until then any write
    /// fits by its bytes, so the last one may take the topic over its cap.
    pub(crate) fn room_beside_unread(&self) -> Option<(Totals, &Arc<str>)> {
        let (group, settled) = self.config.protect_unread.then(|| self.slowest_declared())??;
        let records = self.live_between(settled, self.marks.head);
        let bytes = if records == self.marks.live.records { self.marks.live.bytes } else { 0 };
        Some((self.caps().room_after(Totals { records, bytes }), group))
    }

    pub(crate) fn check_beside_unread(&self, added: Totals) -> Result<(), AppendError> {
        let Some((room, group)) =
            self.room_beside_unread().filter(|(room, _)| !added.fits_in(*room))
        else {
            return Ok(());
        };
        let caps = self.caps();
        let (limit, max, wanted) = if added.records > room.records {
            ("cap_records", caps.records, added.records)
        } else {
            ("cap_bytes", caps.bytes, added.bytes)
        };
        Err(if wanted > max {
            AppendError::NeverFits { limit, max }
        } else {
            AppendError::FullOfUnread { limit, max, group: group.to_string() }
        })
    }
}

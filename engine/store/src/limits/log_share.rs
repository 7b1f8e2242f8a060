//! How much of the unflushed log is one topic's.

/// Its bytes between the last two flushes, and since. The log that is left lies within those.
#[derive(Default)]
pub(crate) struct LogShare {
    flushes: u64,
    before: u64,
    since: u64,
}

impl LogShare {
    fn as_of(&self, flushes: u64) -> LogShare {
        match flushes - self.flushes {
            0 => LogShare { ..*self },
            1 => LogShare { flushes, before: self.since, since: 0 },
            _ => LogShare { flushes, before: 0, since: 0 },
        }
    }

    pub fn add(&mut self, bytes: u64, flushes: u64) {
        *self = self.as_of(flushes);
        self.since += bytes;
    }

    pub fn at_most(&self, flushes: u64) -> u64 {
        let LogShare { before, since, .. } = self.as_of(flushes);
        before + since
    }
}

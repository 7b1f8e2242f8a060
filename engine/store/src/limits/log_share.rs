//! How much of the unflushed log is one topic's.

/// Its bytes between the last two flushes, and since. The log that is left lies within those.
#[derive(Default)]
pub(crate) struct Logged {
    flushes: u64,
    before: u64,
    since: u64,
}

impl Logged {
    fn as_of(&self, flushes: u64) -> Logged {
        match flushes - self.flushes {
            0 => Logged { ..*self },
            1 => Logged { flushes, before: self.since, since: 0 },
            _ => Logged { flushes, before: 0, since: 0 },
        }
    }

    pub fn add(&mut self, bytes: u64, flushes: u64) {
        *self = self.as_of(flushes);
        self.since += bytes;
    }

    pub fn at_most(&self, flushes: u64) -> u64 {
        let Logged { before, since, .. } = self.as_of(flushes);
        before + since
    }
}

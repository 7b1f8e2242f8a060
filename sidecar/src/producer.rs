//! Numbers the appends to one engine, which then knows a second try from a new append.

use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::Mutex;
use topics_protocol::relay::Attempt;

pub struct Producer {
    id: u128,
    /// The next number, and those that are not answered yet.
    numbers: Mutex<(u64, BTreeSet<u64>)>,
}

/// One append's number. Dropping it promises never to send that again.
pub struct Numbered {
    producer: Arc<Producer>,
    number: u64,
}

impl Producer {
    pub fn new() -> Result<Arc<Self>, getrandom::Error> {
        let mut id = [0; 16];
        getrandom::fill(&mut id)?;
        Ok(Arc::new(Producer { id: u128::from_le_bytes(id), numbers: Mutex::default() }))
    }

    pub fn next(self: &Arc<Self>) -> Numbered {
        let (next, open) = &mut *self.numbers.lock();
        let number = std::mem::replace(next, *next + 1);
        open.insert(number);
        Numbered { producer: self.clone(), number }
    }
}

impl Numbered {
    pub fn attempt(&self, is_resend: bool) -> Attempt {
        let Numbered { ref producer, number } = *self;
        let answered_below = producer.numbers.lock().1.first().copied().unwrap_or(number);
        Attempt { producer: producer.id, number, answered_below, is_resend }
    }
}

impl Drop for Numbered {
    fn drop(&mut self) {
        self.producer.numbers.lock().1.remove(&self.number);
    }
}

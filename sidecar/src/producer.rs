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

/// Those of one engine. An append that stays unanswered makes the engine remember all later ones of
/// its producer, so a WebSocket, whose app can leave its answers unread, gets one to itself.
pub struct Producers {
    pub for_requests: Arc<Producer>,
    /// The last id, and the producers of closed sockets: each leaves a receipt behind, so they are used again.
    for_sockets: Mutex<(u128, Vec<Arc<Producer>>)>,
}

impl Producers {
    pub fn new() -> Result<Self, getrandom::Error> {
        let mut id = [0; 16];
        getrandom::fill(&mut id)?;
        let id = u128::from_le_bytes(id);
        Ok(Producers { for_requests: Producer::new(id), for_sockets: (id, Vec::new()).into() })
    }

    pub fn borrow(&self) -> Arc<Producer> {
        let (last_id, spare) = &mut *self.for_sockets.lock();
        spare.pop().unwrap_or_else(|| {
            *last_id = last_id.wrapping_add(1);
            Producer::new(*last_id)
        })
    }

    pub fn give_back(&self, producer: Arc<Producer>) {
        self.for_sockets.lock().1.push(producer);
    }
}

impl Producer {
    fn new(id: u128) -> Arc<Self> {
        Arc::new(Producer { id, numbers: Mutex::default() })
    }

    pub fn next(self: &Arc<Self>) -> Numbered {
        self.take(1)
    }

    /// The first of `count` numbers in a row, which stands for them all.
    pub fn take(self: &Arc<Self>, count: u64) -> Numbered {
        let (next, open) = &mut *self.numbers.lock();
        let number = std::mem::replace(next, *next + count);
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

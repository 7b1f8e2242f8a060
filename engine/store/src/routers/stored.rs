//! From routers in memory to their stored form, and back.

use super::cycles::Arrivals;
use super::graph::{Router, Routers};
use crate::format::{Entry, StoredArrivals, StoredRouter, TopicId};

stored_as!(Arrivals, StoredArrivals, { records, losses, trims });

impl From<Router> for StoredRouter {
    fn from(Router { name, config, source, dest, cursor, forwarded, paused: _ }: Router) -> Self {
        StoredRouter { name, config: config.into(), source, dest, cursor, forwarded }
    }
}

impl From<StoredRouter> for Router {
    fn from(StoredRouter { name, config, source, dest, cursor, forwarded }: StoredRouter) -> Self {
        Router { name, config: config.0, source, dest, cursor, forwarded, paused: None }
    }
}

impl Routers {
    /// The manifest's entries for all routers.
    pub fn entries(&self) -> Vec<Entry> {
        let routers = self.all().map(|router| Entry::Router(router.clone().into()));
        let arrivals = self.all_arrivals().into_iter();
        let arrivals =
            arrivals.map(|(dest, arrivals)| Entry::Arrived { dest, arrivals: arrivals.into() });
        routers.chain(arrivals).collect()
    }

    pub fn load_arrivals(&mut self, dest: TopicId, stored: &StoredArrivals) {
        self.note_records(dest, &stored.records);
        for (seq, losses) in &stored.trims {
            self.note_trim(dest, *seq, losses);
        }
    }
}

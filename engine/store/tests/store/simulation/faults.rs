//! The store's own steps, and what the machine does to it.

use std::sync::mpsc::channel;
use std::thread;

use topics_protocol::Seq;
use topics_store::{Clock, Disk, StorageError};

use super::audit::{audit_all, read_all};
use super::workload::{self, LOGS};
use super::{Run, VOLUME_BYTES};
use crate::clock::YEAR_MS;
use crate::simulated::TestDisk;

impl Run {
    pub fn background(&mut self) {
        let store = &self.rig.store;
        match self.rng.u32(..36) {
            ..5 => _ = store.forward(),
            5..10 => _ = store.write_log(),
            10..17 => _ = store.commit(),
            17..21 => _ = store.flush(),
            21..24 => _ = store.rewrite(),
            24..27 => self.requests_during_a_step(),
            27 => self.requests_with_a_wrong_clock(),
            28..31 => self.rig.check_against_log(),
            31..33 => workload::requests_during_a_claim(&self.rig, &mut self.rng, &mut self.ledger),
            _ => {
                self.latest_ms = self.latest_ms.max(self.rig.clock.now_ms());
                self.rig.clock.advance([200, 200, 60_000, -30_000][self.rng.usize(..4)]);
                store.sweep();
            }
        }
    }

    /// For a moment, the machine's clock is a year off. The engine may be killed meanwhile.
    fn requests_with_a_wrong_clock(&mut self) {
        let live = |run: &Run| run.rig.store.topic("disk").unwrap().count;
        let live_before = live(self);
        self.rig.clock.set_error(if self.rng.bool() { YEAR_MS } else { -YEAR_MS });
        self.rig.store.sweep();
        assert_eq!(live(self), live_before, "records expired early");
        if self.rng.u32(..4) == 0 {
            self.recover();
        }
        for _ in 0..6 {
            workload::request(&self.rig, &mut self.rng, &mut self.ledger);
        }
        self.rig.clock.set_error(0);

        let latest_ms = self.latest_ms.max(self.rig.clock.now_ms());
        for topic in LOGS {
            let written_ms = self.rig.store.topic(topic).unwrap().last_write_ts;
            assert!(written_ms <= Some(latest_ms), "{topic} has a time to come");
            let pending = self.rig.store.pending(topic, "g", Seq::ZERO, usize::MAX).unwrap();
            assert!(pending.iter().all(|job| job.deadline <= latest_ms + 1000), "a lease lasts");
        }
    }

    /// The step is held at a sync, so the two threads never run at once and the seed still decides.
    fn requests_during_a_step(&mut self) {
        let Run { rig, rng, ledger, .. } = self;
        let ((held, is_held), (release, released), flushes) =
            (channel(), channel::<()>(), rng.bool());
        rig.disk.interrupt(Some(Box::new(move || _ = (held.send(()), released.recv()))));
        thread::scope(|scope| {
            let _release = release;
            scope.spawn(|| {
                let _ = if flushes { rig.store.flush() } else { rig.store.rewrite().map(drop) };
                rig.disk.interrupt(None);
            });
            for _ in is_held.recv().into_iter().flat_map(|()| 0..6) {
                workload::request(rig, rng, ledger);
                let _ = rng.bool() && rig.store.commit().is_ok();
                ledger.collect_answers(rig);
            }
        });
    }

    pub fn fault(&mut self, may_harm: bool) {
        let disk = self.rig.disk.clone();
        match self.rng.u32(..if may_harm { 28 } else { 24 }) {
            ..4 => disk.fail_after(Some(self.rng.u64(..20))),
            4..7 => disk.fail_once_after(self.rng.u64(..20)),
            7 => disk.fill(Some([0, 300, 20_000, 530_000][self.rng.usize(..4)])),
            8..11 => disk.fill(None),
            11..14 => self.recover(),
            14 => {
                let _ = self.rig.store.close();
                self.cut_power();
            }
            15..24 => self.cut_power(),
            24 => self.back_up(),
            25 => self.restore(),
            _ => self.flip_a_bit(),
        }
    }

    fn lose_unsynced(&mut self) {
        self.tally.crashes += 1;
        self.rig.disk.cut_power(|choices| self.rng.usize(..choices));
    }

    /// The power may go again during the recovery.
    pub fn cut_power(&mut self) {
        self.lose_unsynced();
        if self.rng.bool() {
            self.rig.disk.fail_after(Some(self.rng.u64(..12)));
            let _ = self.rig.reopen();
            self.lose_unsynced();
        }
        self.recover();
    }

    /// As after SIGKILL.
    fn recover(&mut self) {
        // A start takes time, even if the clock does not show it.
        self.latest_ms = self.latest_ms.max(self.rig.clock.now_ms()) + 250;
        self.rig.disk.fail_after(None);
        // What filled the volume may have taken the spare too, once it was given up.
        if self.rig.disk.space().unwrap().free_bytes < 10_000 {
            self.rig.disk.fill(None);
        }
        self.rig.reopen().unwrap();
        self.ledger.awaited.clear();
        audit_all(&self.rig, &mut self.ledger);
    }

    /// Runs `work` until it succeeds, with the power going at some point of its first try.
    fn despite_a_power_cut(&mut self, work: impl Fn(&Run) -> Result<(), StorageError>) {
        self.rig.disk.fill(None);
        for changes in [Some(self.rng.u64(..60)), None] {
            self.rig
                .clock
                .advance((self.latest_ms + 1000).saturating_sub(self.rig.clock.now_ms()).max(1000)
                    as i64);
            self.latest_ms = self.rig.clock.now_ms();
            self.rig.disk.fail_after(changes);
            let outcome = work(self);
            self.lose_unsynced();
            match outcome {
                Ok(()) => break,
                Err(error) => assert!(changes.is_some(), "{error}"),
            }
        }
        self.ledger.is_harmed = true;
    }

    fn back_up(&mut self) {
        self.recover();
        for _ in 0..10 {
            workload::request(&self.rig, &mut self.rng, &mut self.ledger);
        }
        self.rig.disk.fill(None);
        self.rig.store.write_log().unwrap();
        self.backup = Some(self.rig.back_up().unwrap());
    }

    fn restore(&mut self) {
        let Some(files) = self.backup.clone() else { return };
        self.rig.disk = TestDisk::of_size(VOLUME_BYTES);
        self.despite_a_power_cut(|run| {
            let (directory, disk) = (run.rig.directory(), &run.rig.disk);
            match directory.begin_restore() {
                // The first try had finished, all but saying so.
                Err(StorageError::Refused(_)) => return Ok(()),
                begun => begun?,
            }
            for (name, bytes) in &files {
                let file = disk.create(name);
                file.and_then(|it| it.write_at(0, bytes).and(it.sync()))
                    .map_err(|_| StorageError::Closed)?;
            }
            directory
                .finish_restore(false, &mut |_, _| {})
                .map(|report| assert!(report.findings.is_empty()))
        });
        self.tally.restores += 1;
        self.ledger.forget_removals();
        self.recover();
    }

    fn flip_a_bit(&mut self) {
        self.rig.disk.fill(None);
        self.recover();
        // Until the sweep has noted the last sync, damage to it looks like a torn write.
        for _ in 0..2 {
            self.rig.store.commit().unwrap();
            self.rig.store.sweep();
        }
        let files = self.rig.disk.files("").into_iter().filter(|(_, bytes)| !bytes.is_empty());
        let (name, bytes) = self.rng.choice(Vec::from_iter(files)).unwrap();
        let bit = self.rng.usize(..8 * bytes.len());
        self.rig.disk.flip(&name, bit);
        if name == "MANIFEST" {
            assert!(matches!(self.rig.reopen(), Err(StorageError::Corrupt { .. })));
            self.rig.disk.flip(&name, bit);
            return self.recover();
        }
        match self.rig.reopen() {
            Ok(()) => {
                for topic in LOGS {
                    match read_all(&self.rig, topic) {
                        Ok(told) => told
                            .records
                            .iter()
                            .for_each(|it| self.ledger.of(topic).learn(it.seq, &it.content.data)),
                        Err(error) => assert!(error.to_string().contains(&name), "{error}"),
                    }
                }
                self.rig.store.commit().unwrap();
            }
            Err(error) => {
                assert!(error.to_string().contains(".log is corrupt"), "{error}");
                self.ledger.forget_removals();
            }
        }
        self.despite_a_power_cut(|run| run.rig.directory().repair(&mut |_, _| {}).map(drop));
        assert!(self.rig.directory().verify(&mut |_, _| {}).unwrap().findings.is_empty());
        self.tally.repairs += 1;
        self.recover();
    }
}

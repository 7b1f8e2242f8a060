//! A real ext4 volume on a loop device, which can lose its power and fill up.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::process::Command;

use serde_json::json;
use tempfile::{NamedTempFile, TempDir};
use topics_testkit::until;

use super::run;
use crate::durability::{interrupt_writers, with_a_topic_per_class};
use crate::harness::{Engine, Variables, records};

struct Volume {
    image: NamedTempFile,
    mounted_at: String,
}

impl Volume {
    fn with_engine(size_mib: u64, variables: Variables) -> (Volume, Engine) {
        let (image, directory) = (NamedTempFile::new().unwrap(), TempDir::new().unwrap());
        image.as_file().set_len(size_mib << 20).unwrap();
        let volume = Volume { image, mounted_at: directory.path().display().to_string() };
        // With no blocks kept for root, the tests meet the same end as any user.
        run(&["mkfs.ext4", "-q", "-m", "0", "-b", "4096", volume.image()]);
        volume.mount();
        (volume, Engine::in_directory(directory, variables))
    }

    fn image(&self) -> &str {
        self.image.path().to_str().unwrap()
    }

    fn mount(&self) {
        run(&["mount", "-o", "loop", self.image(), &self.mounted_at]);
    }

    /// The shutdown ioctl, without flushing the journal: all that was not synced is dropped.
    fn cut_power(&self) {
        run(&["xfs_io", "-x", "-c", "shutdown", &self.mounted_at]);
    }

    fn mount_again(&self) {
        // Another test's child may hold a file of it for a moment, between its fork and its exec.
        until("the unmount", || {
            Command::new("umount").arg(&self.mounted_at).status().unwrap().success()
        });
        self.mount();
    }
}

impl Drop for Volume {
    fn drop(&mut self) {
        let _ = Command::new("umount").args(["--lazy", &self.mounted_at]).status();
        let _ = fs::remove_dir(&self.mounted_at);
    }
}

#[test]
#[ignore = "needs root, a loop device and xfs_io"]
fn a_power_cut_under_load_loses_nothing_silently_and_nothing_at_all_from_fsync() {
    let cuts: u64 = std::env::var("POWER_CUTS").map_or(5, |text| text.parse().unwrap());
    // Each round reads all that the earlier ones wrote, so a volume serves for only a few.
    for done in (0..cuts).step_by(10) {
        // So small that flushes fall among the cuts.
        let (volume, engine) = Volume::with_engine(40, &[]);
        let unsynced = Path::new(&volume.mounted_at).join("unsynced");
        let cut = |engine: &Engine| {
            fs::write(&unsynced, "never synced").unwrap();
            // A real cut stops the processor too. Here, ext4 can report success for a sync that the
            // shutdown overtook, and an engine that still ran would acknowledge it.
            engine.freeze();
            volume.cut_power();
            engine.kill();
        };
        let mount_again = |_: &Engine| {
            volume.mount_again();
            assert!(fs::read(&unsynced).unwrap_or_default().is_empty(), "the cut dropped nothing");
            let _ = fs::remove_file(&unsynced);
        };
        interrupt_writers(with_a_topic_per_class(engine), 10.min(cuts - done), cut, mount_again);
    }
}

/// Writes until it is refused, and returns the number of records that were taken.
fn fill_up(engine: &Engine, topic: &str) -> u64 {
    let write = || engine.post(topic, records(vec!["x".repeat(10_000); 20]));
    let taken = (0..).take_while(|_| write().send().status < 300).count() as u64;
    assert!(write().fails(507, "storage_full").contains("bytes free"));
    20 * taken
}

fn all_but_writes_still_work(engine: &mut Engine) {
    for restart in [Engine::crash, Engine::restart] {
        restart(engine);
        let claimed = &engine.post("q/claim", json!({"node": "w"})).ok()["claimed"][0];
        assert_eq!(
            engine.post("q/ack", json!({"node": "w", "seqs": [claimed["$seq"]]})).ok()["acked"],
            1
        );
        engine.put("config", json!({"ttl_ms": claimed["$seq"]}));
        engine.post("t/delete", json!({"before_seq": 2})).ok();
    }
}

#[test]
#[ignore = "needs root and a loop device"]
fn a_full_volume_refuses_only_writes_and_takes_them_again_when_there_is_room() {
    let (_volume, mut engine) = Volume::with_engine(64, &[]);
    engine.put("q", json!({"type": "queue", "durability": "fsync"}));
    engine.append("q", 1..=4);
    engine.put("t", json!({"durability": "fsync"}));
    let count = fill_up(&engine, "t");
    assert!(count > 4000 && engine.metric("topics_volume_free_bytes") > Some(4e6), "{count}");
    until("the metric", || {
        engine.post("t", records(["x".repeat(10_000)])).send().status == 507
            && engine.metric("topics_storage_full") == Some(1.0)
    });
    all_but_writes_still_work(&mut engine);
    assert!(engine.read_all("t").0.len() as u64 >= count - 1);
    engine.post("t/delete?erase=true", json!({"before_seq": count / 2})).ok();
    assert!(fill_up(&engine, "t") > count / 3);

    // Now something else takes every last block.
    engine.post("t/delete?erase=true", json!({"before_seq": 2 * count})).ok();
    let path = engine.directory.path().join("foreign");
    let mut foreign = File::create(&path).unwrap();
    while foreign.write_all(&[1; 4096]).is_ok() {}
    drop(foreign);
    assert!(fill_up(&engine, "t") <= 20);
    all_but_writes_still_work(&mut engine);
    fs::remove_file(path).unwrap();
    until("room", || engine.post("t", records([1])).send().status == 200);
}

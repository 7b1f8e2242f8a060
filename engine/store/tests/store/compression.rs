//! Topics with `compression: zstd`. The model and the simulation switch it on and off too.

use topics_protocol::Durability::Fsync;
use topics_protocol::{Compression, TopicConfig};
use topics_store::Append;

use crate::rig::{Content, Rig, batch, config, tagged};

fn zstd(change: impl FnOnce(&mut TopicConfig)) -> TopicConfig {
    config(Fsync, |config| {
        config.compression = Compression::Zstd;
        change(config);
    })
}

/// Each record says one thing many times, so that none of it is in a compressed file as it was written.
fn write(rig: &Rig, topic: &str, owner: &str, count: usize) -> Vec<Content> {
    let record = |at| Content {
        data: format!("{at} {}", owner.repeat(40)),
        tag: Some(owner[..1].into()),
        ..Content::default()
    };
    let records = Vec::from_iter((0..count).map(record));
    let _written = rig.store.append(topic, Append::of(&batch(&records))).unwrap();
    rig.store.flush().unwrap();
    records
}

fn data_bytes(rig: &Rig) -> usize {
    rig.disk.files(".data").values().map(Vec::len).sum()
}

#[test]
fn records_take_less_room_and_read_the_same_and_caps_count_them_whole() {
    let [(plain_bytes, plain), (zstd_bytes, compressed)] = [Compression::None, Compression::Zstd]
        .map(|compression| {
            let mut rig = Rig::with(|options| options.block_bytes = 4096);
            rig.put(
                "t",
                zstd(|config| (config.compression, config.cap_bytes) = (compression, 20_000)),
            );
            write(&rig, "t", "kept ", 90);
            let bytes = data_bytes(&rig);
            write(&rig, "t", "later ", 20);
            rig.cut_power();
            let told = rig.read_all("t", 0);
            assert_eq!(told.gaps.len(), 1);
            (bytes, Vec::from_iter(told.records.into_iter().map(|it| (it.seq, it.content))))
        });
    assert_eq!(plain, compressed);
    assert!(zstd_bytes < plain_bytes / 4, "{zstd_bytes} and {plain_bytes}");
}

#[test]
fn a_topic_reads_whole_however_often_it_changes_its_mind() {
    let mut rig = Rig::new();
    let mut written = Vec::new();
    for round in 0..20 {
        rig.put("t", if round % 3 == 0 { TopicConfig::of(Fsync) } else { zstd(|_| {}) });
        written.extend(write(&rig, "t", "kept ", 2));
        rig.rest();
    }
    rig.cut_power();
    assert_eq!(
        Vec::from_iter(rig.read_all("t", 0).records.into_iter().map(|it| it.content)),
        written
    );
}

#[test]
fn erasure_reaches_into_compressed_blocks() {
    let rig = Rig::with(|options| options.block_bytes = 4096);
    rig.put("t", zstd(|_| {}));
    let kept = write(&rig, "t", "kept ", 10);
    let secret = write(&rig, "t", "secret ", 10).remove(0).data;
    let is_in_plain_sight = |bytes: &Vec<u8>| String::from_utf8_lossy(bytes).contains(&secret);
    assert!(rig.disk.holds(&secret) && !rig.disk.files("").values().any(is_in_plain_sight));
    let _removed = rig.store.remove("t", &tagged("s")).unwrap();
    rig.erase();
    assert!(!rig.disk.holds("secret") && rig.disk.holds(&kept[9].data));
}

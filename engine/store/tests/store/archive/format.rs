//! An archive in format 2 keeps opening, and so does a volume that has taken one over.

use std::fs;
use std::path::PathBuf;

use topics_protocol::Durability::Fsync;
use topics_protocol::{Reason, Seq, TopicConfig};
use topics_store::Clock;
use topics_store::archive::TakeOver;

use super::engine::{Node, awaited};

fn fixture(folder: &str) -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("tests/formats/2-archive").join(folder)
}

fn files_in(folder: &str) -> impl Iterator<Item = (String, Vec<u8>)> {
    let files = fs::read_dir(fixture(folder)).unwrap().map(Result::unwrap);
    files.map(|file| (file.file_name().into_string().unwrap(), fs::read(file.path()).unwrap()))
}

/// Every kind of link, a failover in the log, and an ended wait in a checkpoint.
#[test]
#[ignore = "run once for a new format version, and never over a released one"]
fn write_the_current_archive_format() {
    let old = Node::first(0).start();
    old.declare("paid", awaited(|_| {}));
    old.declare("plain", TopicConfig::of(Fsync));
    old.declare("gone", awaited(|_| {}));
    old.append("paid", 3);
    old.append("plain", 3);
    let _deleted = old.store.delete_topic("gone", false).unwrap();
    old.store.flush().unwrap();
    old.ship();
    let new = old.node.other(1).take_over(TakeOver::Force).unwrap();
    new.append("paid", 1);
    new.ship();
    let volume = new.disk.files("");
    let write = |folder: &str, name: &str, bytes: &[u8]| {
        let path = fixture(folder).join(name.replace('/', "+"));
        fs::create_dir_all(fixture(folder)).and_then(|()| fs::write(path, bytes)).unwrap();
    };
    volume.iter().for_each(|(name, bytes)| write("volume", name, bytes));
    new.stop();
    new.node
        .bucket
        .server()
        .objects
        .iter()
        .for_each(|(name, (bytes, _))| write("objects", name, bytes));
}

#[test]
fn an_archive_in_format_2_opens_whole() {
    let node = Node::first(0);
    node.clock.advance(1000);
    let objects = files_in("objects")
        .map(|(name, bytes)| (name.replace('+', "/"), (bytes.into(), node.clock.now_ms())));
    node.bucket.server().objects.extend(objects);
    files_in("volume").for_each(|(name, bytes)| node.disk.put(&name, &bytes));

    let on_its_volume = node.open().unwrap();
    assert!(on_its_volume.archiver.status().failover_ts > 0);
    let successor = node.other(1).take_over(TakeOver::Closed).unwrap();
    for engine in [&on_its_volume, &successor] {
        let plain = engine.read_all("plain", 0);
        assert_eq!((plain.records.len(), plain.gaps[0].2), (3, Reason::Restored));
        assert!(!engine.store.exists("gone"));
    }
    assert_eq!(successor.read_all("paid", 0).records.len(), 4);
    assert_eq!(successor.append("paid", 1).first_seq, Seq(5));
}

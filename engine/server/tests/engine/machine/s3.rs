//! A real S3 server, SeaweedFS, on loopback.

use std::net::TcpListener;
use std::process::{Child, Command, Stdio};

use tempfile::TempDir;
use topics_testkit::until;

use crate::backups::{Vault, back_up_lose_and_restore};
use crate::harness::{Engine, outcome};

const KEY: &str = "test-key";
const SECRET: &str = "test-secret";

struct Server(Child);

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

fn start(directory: &TempDir) -> (Server, String) {
    let mut weed = Command::new("weed");
    weed.args([
        "server",
        "-ip=127.0.0.1",
        "-ip.bind=127.0.0.1",
        "-s3",
        "-s3.port.iceberg=0",
        "-master.telemetry=false",
    ]);
    weed.args(["-master.volumeSizeLimitMB=64", "-volume.max=32"])
        .arg(format!("-dir={}", directory.path().display()));
    weed.args(
        ["filer", "s3"]
            .map(|part| format!("-{part}.localSocket={}/{part}.sock", directory.path().display())),
    );
    let flags = ["s3", "master", "volume", "filer"]
        .map(|part| [format!("{part}.port"), format!("{part}.port.grpc")])
        .concat();
    let free = Vec::from_iter(flags.iter().map(|_| TcpListener::bind("127.0.0.1:0").unwrap()));
    let ports =
        Vec::from_iter(free.into_iter().map(|listener| listener.local_addr().unwrap().port()));
    weed.args(flags.iter().zip(&ports).map(|(flag, port)| format!("-{flag}={port}")));
    weed.envs([("AWS_ACCESS_KEY_ID", KEY), ("AWS_SECRET_ACCESS_KEY", SECRET), ("no_proxy", "*")]);
    let server = Server(
        weed.current_dir(directory).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap(),
    );

    let endpoint = format!("http://127.0.0.1:{}", ports[0]);
    let mut make_bucket = Command::new("curl");
    make_bucket.args([
        "-sf",
        "--noproxy",
        "*",
        "-X",
        "PUT",
        "--aws-sigv4",
        "aws:amz:us-east-1:s3",
        "--user",
    ]);
    make_bucket.args([format!("{KEY}:{SECRET}"), format!("{endpoint}/backups")]);
    until("the bucket", || outcome(&mut make_bucket).is_ok());
    (server, endpoint)
}

#[test]
#[ignore = "needs weed, from SeaweedFS, on the PATH"]
fn a_backup_in_s3_restores_and_readers_past_it_are_told() {
    let directory = TempDir::new().unwrap();
    let (_server, endpoint) = start(&directory);
    let vault = |secret: &str| Vault {
        url: "s3://backups/shop/default/".into(),
        variables: vec![
            ("AWS_ENDPOINT_URL", endpoint.clone()),
            ("AWS_ACCESS_KEY_ID", KEY.into()),
            ("AWS_SECRET_ACCESS_KEY", secret.into()),
        ],
    };
    back_up_lose_and_restore(&vault(SECRET));
    let said = vault("wrong-secret").run(&Engine::start().directory, "backup").unwrap_err();
    assert!(said.contains("403") && !said.contains("wrong-secret"), "{said}");

    // As in an engine's pod, where a Secret is mounted.
    let (mut mounted, files) = (vault(SECRET), TempDir::new().unwrap());
    for (name, value) in mounted.variables.drain(..) {
        std::fs::write(files.path().join(name), value).unwrap();
    }
    mounted.variables.push(("TOPICS_BACKUP_CREDENTIALS_DIR", files.path().display().to_string()));
    mounted.run(&Engine::start().directory, "backup").unwrap();
    assert_eq!(mounted.run(&TempDir::new().unwrap(), "restore --list").unwrap().lines().count(), 4);
}

//! A real S3 server, SeaweedFS, on loopback.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};

use tempfile::TempDir;
use topics_testkit::until;

use crate::archive::{Place, hand_over_and_fail_over};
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
    let put = |path: &str| {
        let mut curl = Command::new("curl");
        curl.args("-sf --noproxy * -X PUT --aws-sigv4 aws:amz:us-east-1:s3 --user".split(' '));
        curl.args([format!("{KEY}:{SECRET}"), format!("{endpoint}/{path}")]);
        curl
    };
    until("the bucket", || outcome(&mut put("backups")).is_ok());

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

#[test]
#[ignore = "needs weed, from SeaweedFS, on the PATH"]
fn an_archive_in_s3_is_handed_over_and_says_what_is_wrong_with_its_place() {
    let directory = TempDir::new().unwrap();
    let (_server, endpoint) = start(&directory);
    let place = |bucket: &str, secret: &str| {
        Place(vec![
            ("TOPICS_ARCHIVE_URL", format!("s3://{bucket}/shop")),
            ("AWS_ENDPOINT_URL", endpoint.clone()),
            ("AWS_ACCESS_KEY_ID", KEY.into()),
            ("AWS_SECRET_ACCESS_KEY", secret.into()),
        ])
    };
    hand_over_and_fail_over(&place("backups", SECRET));
    let said = place("backups", "wrong-secret").refusal(&[]);
    assert!(said.contains("SignatureDoesNotMatch") && !said.contains("wrong-secret"), "{said}");
}

/// A proxy in front of the server at `endpoint`. It refuses bulk deletes, as some servers do.
fn proxy_to(endpoint: &str) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let server = endpoint.replace("http://", "");
    let pass_on = move |mut client: TcpStream| -> std::io::Result<()> {
        let mut upstream = TcpStream::connect(&server)?;
        let mut replies = (upstream.try_clone()?, client.try_clone()?);
        std::thread::spawn(move || std::io::copy(&mut replies.0, &mut replies.1));
        let mut buffer = vec![0; 64 << 10];
        while let length @ 1.. = client.read(&mut buffer)? {
            if String::from_utf8_lossy(&buffer[..length]).contains("?delete") {
                return client.write_all(b"HTTP/1.1 405 Not Allowed\r\nContent-Length: 0\r\n\r\n");
            }
            upstream.write_all(&buffer[..length])?;
        }
        Ok(())
    };
    std::thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let pass_on = pass_on.clone();
            std::thread::spawn(move || pass_on(client));
        }
    });
    url
}

#[test]
#[ignore = "needs weed, from SeaweedFS, on the PATH"]
fn backups_are_taken_and_pruned_through_a_proxy_and_with_no_bulk_delete() {
    let directory = TempDir::new().unwrap();
    let (_server, endpoint) = start(&directory);
    let vault = Vault {
        url: "s3://backups/shop".into(),
        variables: vec![
            // Nothing listens there, so only the proxy can have answered.
            ("AWS_ENDPOINT_URL", "http://127.0.0.1:1".into()),
            ("AWS_PROXY_URL", proxy_to(&endpoint)),
            ("AWS_ACCESS_KEY_ID", KEY.into()),
            ("AWS_SECRET_ACCESS_KEY", SECRET.into()),
        ],
    };
    let engine = Engine::start();
    vault.run(&engine.directory, "backup").unwrap();
    assert!(vault.run(&engine.directory, "backup --keep 1").unwrap().contains("Pruned 1"));
    assert_eq!(vault.run(&TempDir::new().unwrap(), "restore --list").unwrap().lines().count(), 1);
}

/// A server that gives every request the same answer.
fn answering(scheme: &str, status: &'static str, body: &'static str) -> Place {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let endpoint = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let _ = stream.read(&mut [0; 4096]);
            let _ = write!(
                stream,
                "HTTP/1.1 {status}\r\nETag: x\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{body}",
                body.len()
            );
            let _ = std::io::copy(&mut stream, &mut std::io::sink());
        }
    });
    let mut variables = vec![("TOPICS_ARCHIVE_URL", format!("{scheme}://bucket"))];
    variables.extend(
        ["AWS_ENDPOINT_URL", "GOOGLE_BASE_URL", "AZURE_STORAGE_ENDPOINT"]
            .map(|name| (name, endpoint.clone())),
    );
    let credentials = [
        "AWS_ACCESS_KEY_ID",
        "AWS_SECRET_ACCESS_KEY",
        "GOOGLE_BEARER_TOKEN",
        "AZURE_STORAGE_ACCOUNT_NAME",
        "AZURE_STORAGE_ACCOUNT_KEY",
    ];
    variables.extend(credentials.map(|name| (name, "test".into())));
    Place(variables)
}

#[test]
fn a_missing_bucket_and_a_server_without_conditional_writes_are_named() {
    let missing = "<Error><Code>NoSuchBucket</Code><Message>It does not exist</Message><RequestId>7</RequestId></Error>";
    for scheme in ["s3", "gs", "az"] {
        let said = answering(scheme, "404 Not Found", missing).refusal(&[]);
        assert!(said.trim_end().ends_with("NoSuchBucket: It does not exist"), "{said}");
        let said = answering(scheme, "200 OK", "").refusal(&[]);
        assert!(
            said.contains(&format!("{scheme}://bucket")) && said.contains("ignores the condition"),
            "{said}"
        );
    }
}

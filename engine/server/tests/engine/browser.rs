//! A real browser's `EventSource`, left to itself while the engine stops and is killed.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::MetadataExt;
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::Duration;

use serde_json::json;
use tempfile::TempDir;
use topics_testkit::until;

use crate::harness::Engine;

/// After each event, it publishes all that it has seen so far to the topic `seen`.
const PAGE: &str = r#"<!doctype html><script type="module">
const post = (path, body) => fetch("ENGINE" + path, {method: "POST", headers: {"Content-Type": "application/json"}, body: JSON.stringify(body)});
const watch = await (await post("/v0/watch", {topics: {t: {}}})).json();
const seen = [];
new EventSource("ENGINE" + watch.stream_url).addEventListener("record", event => {
  seen.push(...JSON.parse(event.data).records.map(record => record.data));
  post("/v0/topics/seen", {records: [{data: seen}]});
});
</script>"#;

struct Browser(Child);

impl Drop for Browser {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

fn serve(page: String) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    thread::spawn(move || {
        for mut connection in listener.incoming().flatten() {
            BufReader::new(&connection).lines().map_while(Result::ok).find(String::is_empty);
            let _ = write!(connection, "HTTP/1.0 200 OK\r\nContent-Type: text/html\r\n\r\n{page}");
        }
    });
    port
}

#[test]
#[ignore = "needs chromium, on the PATH or in $CHROMIUM"]
fn a_browser_resumes_by_itself_with_nothing_missed_or_repeated() {
    let mut engine = Engine::with(&[("TOPICS_ALLOWED_ORIGINS", "*")]);
    for topic in ["t", "seen"] {
        engine.put(topic, json!({"durability": "fsync"}));
    }
    let page = serve(PAGE.replace("ENGINE", &format!("http://127.0.0.1:{}", engine.port())));
    let profile = TempDir::new().unwrap();
    let mut chromium = Command::new(std::env::var_os("CHROMIUM").unwrap_or("chromium".into()));
    let quiet = "--headless --disable-gpu --disable-quic --no-first-run --no-proxy-server \
                 --disable-background-networking --disable-component-update --disable-sync";
    chromium
        .args(quiet.split_whitespace())
        .arg(format!("--user-data-dir={}", profile.path().display()));
    chromium.arg("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1");
    // It refuses to start as root otherwise.
    chromium.args((profile.path().metadata().unwrap().uid() == 0).then_some("--no-sandbox"));
    chromium.arg(format!("http://127.0.0.1:{page}/")).stdout(Stdio::null()).stderr(Stdio::null());
    let _browser = Browser(chromium.spawn().unwrap());

    for count in 1..=3 {
        engine.append("t", [count]);
        let last_seen =
            || engine.data("seen").as_array().unwrap().last().cloned().unwrap_or_default();
        until("the page", || {
            last_seen().as_array().is_some_and(|seen| seen.last() == Some(&json!(count)))
        });
        assert_eq!(last_seen(), json!(Vec::from_iter(1..=count)));
        if count == 3 {
            break;
        } else if count == 1 {
            engine.kill()
        } else {
            // An unfinished request draws the stop out, so that the browser reconnects during it.
            let mut unfinished = TcpStream::connect(("127.0.0.1", engine.port())).unwrap();
            let head =
                "Content-Type: application/json\r\nContent-Length: 9\r\nExpect: 100-continue";
            write!(unfinished, "POST /v0/topics/t HTTP/1.1\r\nHost: a\r\n{head}\r\n\r\n").unwrap();
            unfinished.peek(&mut [0]).unwrap();
            engine.terminate();
            thread::sleep(Duration::from_secs(3));
            engine.call("GET /v0/ready").fails(503, "shutting_down");
        }
        engine.start_again_on_its_port();
    }
}

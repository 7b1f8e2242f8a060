//! Small appends on HTTP/1.1 go round hyper and the router. No client may be able to tell.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use serde_json::{Value, json};

use crate::harness::{Engine, each};

const JSON: &str = "Content-Type: application/json\r\n";
const ONE: &str = r#"{"records":[{"data":1}]}"#;

struct Connection(BufReader<TcpStream>);

#[derive(Debug, PartialEq)]
struct Answer {
    status: u16,
    headers: Vec<String>,
    body: Value,
}

impl Connection {
    fn open(engine: &Engine) -> Self {
        let socket = TcpStream::connect(("127.0.0.1", engine.port())).unwrap();
        socket.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        socket.set_nodelay(true).unwrap();
        Connection(BufReader::new(socket))
    }

    /// After a request that could have changed its protocol, a connection stays with hyper.
    fn open_to_router(engine: &Engine) -> Self {
        let mut connection = Connection::open(engine);
        assert_eq!(
            connection.send("GET /healthz HTTP/1.1\r\nUpgrade: none\r\n\r\n").answer().status,
            200
        );
        connection
    }

    fn send(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        self.0.get_mut().write_all(bytes.as_ref()).unwrap();
        self
    }

    /// Without what depends on the time.
    fn answer(&mut self) -> Answer {
        let mut lines = (&mut self.0).lines().map(Result::unwrap);
        let status = lines.next().unwrap()[9..12].parse().unwrap();
        let (mut headers, mut body) = (Vec::new(), Vec::new());
        for line in lines.take_while(|line| !line.is_empty()) {
            match line.split_once(": ").unwrap() {
                ("content-length", length) => body.resize(length.parse().unwrap(), 0),
                ("date", _) => headers.push("date".to_owned()),
                _ => headers.push(line),
            }
        }
        self.0.read_exact(&mut body).unwrap();
        let mut body: Value = serde_json::from_slice(&body).unwrap_or_default();
        if let Some(times) = body.get_mut("performance").and_then(Value::as_object_mut) {
            times.values_mut().for_each(|time| *time = Value::Null);
        }
        headers.sort();
        Answer { status, headers, body }
    }

    fn is_closed(&mut self) -> bool {
        self.0.fill_buf().unwrap().is_empty()
    }
}

fn post(target: &str, headers: &str, body: &str) -> String {
    let length = body.len();
    format!("POST /v0/topics/{target} HTTP/1.1\r\n{headers}Content-Length: {length}\r\n\r\n{body}")
}

fn append(data: u64) -> String {
    post("t", JSON, &json!({"records": [{"data": data}]}).to_string())
}

#[test]
fn both_ways_give_the_same_answers() {
    let variables =
        &[("TOPICS_API_KEYS", "all, reader:r, tenant::a:"), ("TOPICS_MAX_BODY_BYTES", "2000")];
    let (direct, routed) = (Engine::with(variables), Engine::with(variables));
    let by = |key: &str| format!("{JSON}Authorization: Bearer {key}\r\n");
    let with = |header: &str| format!("{}{header}\r\n", by("all"));
    let capped = r#"{"records":[{"data":1}],"config":{"cap_records":1,"discard":"reject"}}"#;
    let chunked = format!(
        "POST /v0/topics/t HTTP/1.1\r\n{}\r\n{:x}\r\n{ONE}\r\n0\r\n\r\n",
        with("Transfer-Encoding: chunked"),
        ONE.len()
    );
    let cases = [
        (201, post("t", &by("all"), ONE)),
        (200, post("t", &by("all"), ONE)),
        (200, post("t?return_seqs=false", &by("all"), ONE)),
        (200, post("%74", &by("all"), ONE)),
        (200, post("t", &by("all"), &format!("\u{feff}{ONE}\r\n"))),
        (200, post("t", &with("Idempotency-Key: k"), ONE)),
        (200, post("t", &with("Idempotency-Key: k"), ONE)),
        (200, post("t", &with("Connection: close"), ONE)),
        (200, post("t", &by("all").replace("json", "json; charset=utf-8"), ONE)),
        (200, post("t/diff", &by("all"), r#"{"from_seq":8}"#)),
        (200, chunked),
        (201, post("a:1", &by("tenant"), capped)),
        (422, post("a:1", &by("tenant"), ONE)),
        (400, post("t", &by("all"), "")),
        (400, post("t", &by("all"), r#"{"records":[{"data":}]}"#)),
        (400, post("t?return_seq=false", &by("all"), ONE)),
        (400, post("-t", &by("all"), ONE)),
        (400, post("t", &with("Idempotency-Key: "), ONE)),
        (400, post("t", &with("Content-Length: 3"), ONE)),
        (401, post("t", JSON, ONE)),
        (401, post("t", &by("wrong"), ONE)),
        (403, post("t", &by("reader"), ONE)),
        (403, post("t", &by("tenant"), ONE)),
        (404, post("absent", &by("all"), r#"{"records":[{"data":1}],"create":false}"#)),
        (413, post("t", &by("all"), &format!("{ONE:2001}"))),
        (415, post("t", &by("all").replace("json", "jsonx"), ONE)),
    ];
    for (status, request) in cases {
        let answer = Connection::open(&direct).send(&request).answer();
        assert_eq!(
            answer,
            Connection::open_to_router(&routed).send(&request).answer(),
            "{request}"
        );
        assert_eq!(answer.status, status, "{request} {answer:?}");
    }
    let counts = |engine: &Engine| {
        let text = engine.call("GET /v0/metrics").key("all").send().text;
        let refusals = text.lines().filter(|it| it.contains(r#"responses_total{code="4"#));
        Vec::from_iter(refusals.map(str::to_owned))
    };
    assert!(!counts(&direct).is_empty());
    assert_eq!(counts(&direct), counts(&routed));
}

#[test]
fn pipelined_requests_are_answered_in_order_across_the_change_of_ways() {
    let engine = Engine::start();
    engine.put("t", json!({"durability": "fsync"}));
    let mut connection = Connection::open(&engine);
    let (before, after) = ((1..=200).map(append), (201..=203).map(append));
    connection.send(String::from_iter(before.chain([post("t/diff", JSON, "{}")]).chain(after)));
    for seq in 1..=203 {
        if seq == 201 {
            assert_eq!(
                each(&connection.answer().body["records"], "data"),
                json!(Vec::from_iter(1..=200))
            );
        }
        assert_eq!(connection.answer().body["seqs"], json!([seq]));
    }
}

#[test]
fn a_request_in_pieces_is_stored_once_and_half_a_request_is_not() {
    let engine = Engine::start();
    let mut connection = Connection::open(&engine);
    for (seq, cut) in (1..).zip(1..append(1).len()) {
        let request = append(1);
        connection.send(&request[..cut]);
        // The engine has then most likely read the first piece alone.
        engine.call("GET /healthz").send();
        assert_eq!(connection.send(&request[cut..]).answer().body["seqs"], json!([seq]));
    }
    let stored = engine.state("t")["count"].clone();
    connection.send(post("t", JSON, &format!("{ONE} ")).trim_end());
    connection.0.get_ref().shutdown(std::net::Shutdown::Write).unwrap();
    assert_eq!(connection.answer().status, 400);
    assert_eq!(engine.state("t")["count"], stored);
}

#[test]
fn a_connection_that_only_appends_is_closed_when_idle_and_at_a_stop() {
    let idling = Engine::with(&[("TOPICS_IDLE_TIMEOUT_MS", "1500")]);
    let mut connection = Connection::open(&idling);
    assert_eq!(connection.send(append(1)).answer().status, 201);
    assert!(connection.is_closed());

    let mut stopping = Engine::start();
    let mut connection = Connection::open(&stopping);
    assert_eq!(connection.send(append(1)).answer().status, 201);
    stopping.process.stop();
    assert!(connection.is_closed() && !stopping.output().contains("still open"));
}

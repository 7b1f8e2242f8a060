//! Which requests are plain enough. httparse reads them, as it does for hyper.

use std::mem::MaybeUninit;

use httparse::{Header, Request, Status};

pub const MAX_HEAD_BYTES: usize = 8 << 10;
const MAX_HEADERS: usize = 32;
/// No more than hyper would buffer for a connection.
pub const MAX_BODY_BYTES: usize = 32 << 10;
pub(super) const MAX_REQUEST_BYTES: usize = MAX_HEAD_BYTES + MAX_BODY_BYTES;

/// Of a POST with a JSON body, all of which has arrived.
#[derive(Default)]
pub struct Head<'a> {
    /// The path and the query.
    pub target: &'a str,
    pub authorization: Option<&'a [u8]>,
    pub idempotency_key: Option<&'a [u8]>,
    pub attempt: Option<&'a [u8]>,
    pub body_bytes: usize,
    pub(super) head_bytes: usize,
}

pub(super) enum Parsed<'a> {
    Whole(Head<'a>),
    /// At least so many bytes.
    Lacks(usize),
    Other,
}

pub(super) fn parse(input: &[u8]) -> Parsed<'_> {
    if !b"POST ".starts_with(&input[..input.len().min(5)]) {
        return Parsed::Other;
    }
    let mut headers = [const { MaybeUninit::uninit() }; MAX_HEADERS];
    let mut request = Request::new(&mut []);
    match request.parse_with_uninit_headers(&input[..input.len().min(MAX_HEAD_BYTES)], &mut headers)
    {
        Ok(Status::Complete(head_bytes)) => match plain(&request, head_bytes) {
            Some(head) if head_bytes + head.body_bytes > input.len() => {
                Parsed::Lacks(head_bytes + head.body_bytes - input.len())
            }
            head => head.map_or(Parsed::Other, Parsed::Whole),
        },
        Ok(Status::Partial) if input.len() < MAX_HEAD_BYTES => Parsed::Lacks(1),
        _ => Parsed::Other,
    }
}

fn plain<'a>(request: &Request<'_, 'a>, head_bytes: usize) -> Option<Head<'a>> {
    let mut head = Head::default();
    let mut length = None;
    let mut media_type = None;
    for &Header { name, value } in request.headers.iter() {
        let is = |wanted: &str| name.eq_ignore_ascii_case(wanted);
        let field = match () {
            () if is("content-length") => &mut length,
            () if is("content-type") => &mut media_type,
            () if is("authorization") => &mut head.authorization,
            () if is("idempotency-key") => &mut head.idempotency_key,
            () if is(topics_protocol::relay::ATTEMPT_HEADER) => &mut head.attempt,
            () if is("connection") && value.eq_ignore_ascii_case(b"keep-alive") => continue,
            // Each of these changes how a request is framed, read or answered.
            () if is("connection") || is("transfer-encoding") || is("content-encoding") => {
                return None;
            }
            () if is("expect") || is("upgrade") || is("origin") => return None,
            () => continue,
        };
        let is_repeated = field.replace(value).is_some();
        if is_repeated {
            return None;
        }
    }
    let digits =
        length.filter(|it| (1..=5).contains(&it.len()) && it.iter().all(u8::is_ascii_digit))?;
    let body_bytes = digits.iter().fold(0, |sum, digit| sum * 10 + usize::from(digit - b'0'));
    let is_json = matches!(media_type?.strip_prefix(b"application/json")?, [] | [b';', ..])
        && media_type?.is_ascii();
    head.target = request.path?;
    head.head_bytes = head_bytes;
    head.body_bytes = body_bytes;
    (request.version == Some(1) && is_json && body_bytes <= MAX_BODY_BYTES).then_some(head)
}

#[cfg(test)]
mod tests {
    use super::*;

    const PLAIN: &str =
        "POST /t HTTP/1.1\r\nContent-Type: application/json\r\nContent-Length: 2\r\n\r\n{}";

    #[test]
    fn a_plain_request_is_taken_once_it_is_whole() {
        for cut in 0..PLAIN.len() {
            assert!(matches!(parse(&PLAIN.as_bytes()[..cut]), Parsed::Lacks(1..)), "{cut}");
        }
        let twice = PLAIN.repeat(2);
        let Parsed::Whole(head) = parse(twice.as_bytes()) else { panic!("not taken") };
        assert_eq!((head.target, head.head_bytes, head.body_bytes), ("/t", PLAIN.len() - 2, 2));
    }

    #[test]
    fn whatever_could_be_framed_or_answered_in_another_way_is_left_to_hyper() {
        let long = format!("X: {}", "x".repeat(MAX_HEAD_BYTES));
        let added = [
            "Content-Length: 2",
            "Transfer-Encoding: chunked",
            "Content-Encoding: gzip",
            "Connection: close",
            "Expect: 100-continue",
            "Upgrade: h2c",
            "Origin: https://app.example",
            "Authorization: a\r\nAuthorization: b",
            " folded",
            &long,
        ];
        let added = added.map(|line| PLAIN.replace("\r\n\r\n", &format!("\r\n{line}\r\n\r\n")));
        let changed = [
            ("POST", "PUT"),
            ("1.1", "1.0"),
            (": 2", ": +2"),
            (": 2", ": 2, 2"),
            (": 2", ": 32769"),
            ("Content-Length", "Length"),
            ("json", "json5"),
        ];
        for request in changed.map(|(old, new)| PLAIN.replace(old, new)).iter().chain(&added) {
            assert!(matches!(parse(request.as_bytes()), Parsed::Other), "{request}");
        }
    }
}

//! Which requests are plain enough. httparse reads them, as it does for hyper.

use std::mem::MaybeUninit;

use httparse::{Header, Request, Status};

const MAX_HEAD_BYTES: usize = 8 << 10;
const MAX_HEADERS: usize = 32;
/// No more than hyper would buffer for a connection.
const MAX_BODY_BYTES: usize = 32 << 10;
pub(super) const MAX_REQUEST_BYTES: usize = MAX_HEAD_BYTES + MAX_BODY_BYTES;

/// Of a POST with a JSON body, all of which has arrived.
#[derive(Default)]
pub struct Head<'a> {
    /// The path and the query.
    pub target: &'a str,
    pub authorization: Option<&'a [u8]>,
    pub idempotency_key: Option<&'a [u8]>,
    pub attempt: Option<&'a [u8]>,
    /// Of the head, and of the body.
    pub(super) sizes: (usize, usize),
}

impl Head<'_> {
    pub fn body_bytes(&self) -> usize {
        self.sizes.1
    }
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
    let (mut headers, mut request) =
        ([const { MaybeUninit::uninit() }; MAX_HEADERS], Request::new(&mut []));
    match request.parse_with_uninit_headers(&input[..input.len().min(MAX_HEAD_BYTES)], &mut headers)
    {
        Ok(Status::Complete(head_bytes)) => match plain(&request, head_bytes) {
            Some(head) if head_bytes + head.sizes.1 > input.len() => {
                Parsed::Lacks(head_bytes + head.sizes.1 - input.len())
            }
            head => head.map_or(Parsed::Other, Parsed::Whole),
        },
        Ok(Status::Partial) if input.len() < MAX_HEAD_BYTES => Parsed::Lacks(1),
        _ => Parsed::Other,
    }
}

fn plain<'a>(request: &Request<'_, 'a>, head_bytes: usize) -> Option<Head<'a>> {
    let (mut head, mut length, mut media_type) = (Head::default(), None, None);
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
        field.replace(value).is_none().then_some(())?;
    }
    let digits =
        length.filter(|it| (1..=5).contains(&it.len()) && it.iter().all(u8::is_ascii_digit))?;
    let body_bytes = digits.iter().fold(0, |sum, digit| sum * 10 + usize::from(digit - b'0'));
    let is_json = matches!(media_type?.strip_prefix(b"application/json")?, [] | [b';', ..])
        && media_type?.is_ascii();
    (head.target, head.sizes) = (request.path?, (head_bytes, body_bytes));
    (request.version == Some(1) && is_json && body_bytes <= MAX_BODY_BYTES).then_some(head)
}

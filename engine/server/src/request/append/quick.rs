//! The quick reader of an append's body. It takes only the usual fields, and leaves any other body,
//! or one with an error, to the full reader.

use super::scanner::Scanner;
use super::{AppendBody, NewRecord, Raw, Records, Text};

/// A body that is left to the full reader. That one stops at the first error, so `create` is noted here.
pub(super) struct Unusual {
    pub create: Option<bool>,
}

pub(super) fn read(text: &str, max_records: u64) -> Result<AppendBody<'_>, Unusual> {
    let mut scanner = Scanner::new(text);
    let mut body = AppendBody::default();
    let mut is_usual = true;
    let scanned = scanner.object(|scanner, key| {
        let before_value = *scanner;
        if field(scanner, key, &mut body, max_records).is_none() {
            is_usual = false;
            *scanner = before_value;
            scanner.value()?;
        }
        Some(())
    });
    match scanned.filter(|()| scanner.peek().is_none()) {
        Some(()) if is_usual => Ok(body),
        Some(()) => Err(Unusual { create: body.create }),
        None => Err(Unusual { create: None }),
    }
}

fn field<'a>(
    scanner: &mut Scanner<'a>,
    key: &str,
    body: &mut AppendBody<'a>,
    max_records: u64,
) -> Option<()> {
    match key {
        "records" => once(&mut body.records, records(scanner, max_records)?),
        "node" => once(&mut body.node, string(scanner)?),
        "idempotency_key" => once(&mut body.idempotency_key, string(scanner)?),
        "create" => once(&mut body.create, scanner.value()?.parse().ok()?),
        _ => None,
    }
}

fn records<'a>(scanner: &mut Scanner<'a>, max: u64) -> Option<Records<'a>> {
    let mut records = Vec::with_capacity(scanner.expected_items());
    scanner.list(|scanner| {
        records.push(record(scanner)?);
        (records.len() as u64 <= max).then_some(())
    })?;
    let count = records.len() as u64;
    Some(Records { kept: records, count })
}

fn record<'a>(scanner: &mut Scanner<'a>) -> Option<NewRecord<'a>> {
    let mut data = None;
    let mut meta = None;
    let mut tag = None;
    let mut node = None;
    let mut is_plain = false;
    scanner.object(|scanner, key| match key {
        "data" => once(&mut data, Raw(scanner.value()?)).map(|()| is_plain = !scanner.was_spaced),
        "meta" if scanner.peek()? == b'{' => once(&mut meta, Raw(scanner.value()?)),
        "tag" => once(&mut tag, string(scanner)?),
        "node" => once(&mut node, string(scanner)?),
        _ => None,
    })?;
    Some(NewRecord { data: data?, meta, tag, node, delay_ms: None, deliver_at: None, is_plain })
}

fn string<'a>(scanner: &mut Scanner<'a>) -> Option<Text<'a>> {
    scanner.plain_string().map(|text| Text(text.into()))
}

fn once<T>(field: &mut Option<T>, value: T) -> Option<()> {
    field.replace(value).is_none().then_some(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::request::append::{BodySeed, Transport};
    use crate::request::json;

    #[test]
    fn whatever_is_taken_is_read_as_the_full_parser_reads_it() {
        let body = r#"{"node": "n", "records": [{"data": [1], "tag": "é", "meta": {"k": 1}}, {"node": "", "data": null}], "idempotency_key": "k", "create": false}"#;
        assert!(read(body, 2).is_ok());
        assert!(matches!(read(body, 1), Err(Unusual { create: Some(false) })));
        let mut taken = 0;
        for (at, old) in body.char_indices() {
            let before = &body[..at];
            let after = &body[at + old.len_utf8()..];
            for new in [
                "",
                " ",
                ",",
                "\"",
                "\\",
                "\\n",
                "\n",
                "}",
                "]",
                "1",
                r#","data":2,"#,
                r#","node":"m","#,
            ] {
                for changed in
                    [format!("{before}{new}{after}"), format!("{before}{old}{new}{after}")]
                {
                    let Ok(quick) = read(&changed, 2) else { continue };
                    let full = json::parse(
                        &changed,
                        BodySeed { max_records: 2, transport: Transport::Http },
                    )
                    .unwrap();
                    assert_eq!(
                        format!("{quick:?}").replace("is_plain: true", "is_plain: false"),
                        format!("{full:?}")
                    );
                    taken += 1;
                }
            }
        }
        assert!(taken > 100);
    }
}

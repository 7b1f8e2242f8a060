//! The quick way through the usual append. Whatever else a body holds, an error included, is left
//! to the full parser in `write_fields`.

use super::scanner::Scanner;
use super::write_fields::{Fields, Raw, RecordFields, Text};

pub(super) fn fields(text: &str, max_records: u64) -> Option<Fields<'_>> {
    let (mut scanner, mut fields) = (Scanner::new(text), Fields::default());
    scanner.object(|scanner, key| match key {
        "records" => once(&mut fields.records, records(scanner, max_records)?),
        "node" => once(&mut fields.node, string(scanner)?),
        "idempotency_key" => once(&mut fields.idempotency_key, string(scanner)?),
        "create" => once(&mut fields.create, scanner.value()?.parse().ok()?),
        _ => None,
    })?;
    scanner.peek().is_none().then_some(fields)
}

fn records<'a>(scanner: &mut Scanner<'a>, max: u64) -> Option<(Vec<RecordFields<'a>>, u64)> {
    let mut records = Vec::with_capacity(scanner.expected_items());
    scanner.list(|scanner| {
        records.push(record(scanner)?);
        (records.len() as u64 <= max).then_some(())
    })?;
    let count = records.len() as u64;
    Some((records, count))
}

fn record<'a>(scanner: &mut Scanner<'a>) -> Option<RecordFields<'a>> {
    let (mut data, mut meta, mut tag, mut node) = (None, None, None, None);
    let mut is_plain = false;
    scanner.object(|scanner, key| match key {
        "data" => once(&mut data, Raw(scanner.value()?)).map(|()| is_plain = !scanner.was_spaced),
        "meta" if scanner.peek()? == b'{' => once(&mut meta, Raw(scanner.value()?)),
        "tag" => once(&mut tag, string(scanner)?),
        "node" => once(&mut node, string(scanner)?),
        _ => None,
    })?;
    Some(RecordFields { data: data?, meta, tag, node, is_plain })
}

fn string<'a>(scanner: &mut Scanner<'a>) -> Option<Text<'a>> {
    scanner.plain_string().map(|text| Text(text.into()))
}

fn once<T>(field: &mut Option<T>, value: T) -> Option<()> {
    field.replace(value).is_none().then_some(())
}

#[cfg(test)]
mod tests {
    use super::super::json;
    use super::super::write_fields::FieldsSeed;
    use super::*;

    #[test]
    fn whatever_is_taken_is_read_as_the_full_parser_reads_it() {
        let body = r#"{"node": "n", "records": [{"data": [1], "tag": "é", "meta": {"k": 1}}, {"node": "", "data": null}], "idempotency_key": "k", "create": false}"#;
        assert!(fields(body, 2).is_some() && fields(body, 1).is_none());
        let mut taken = 0;
        for (at, old) in body.char_indices() {
            let (before, after) = (&body[..at], &body[at + old.len_utf8()..]);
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
                    let Some(quick) = fields(&changed, 2) else { continue };
                    let full =
                        json::parse(&changed, FieldsSeed { max_records: 2, in_message: false })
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

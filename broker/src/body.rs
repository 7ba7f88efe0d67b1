//! A request or a result, with the raw byte strings that belong to it.
//!
//! In the JSON, the member `"data":{"$attachment":0}` stands for `"data":"..."` with the base64 of
//! attachment 0, and a reference with a type and a shape for a [`Packed`] list. So every body has a
//! plain form, for whoever knows nothing of attachments.

use std::ops::Range;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use memchr::memmem;
use thiserror::Error;

use crate::packed::Packed;
use crate::{JsonError, MAX_DEPTH, MAX_FRAME, json};

/// The most attachments of one frame.
pub const MAX_ATTACHMENTS: usize = 1024;
pub(crate) const REFERENCE_KEY: &str = "$attachment";
/// How the reference to a packed list starts, up to its list.
const PACKED_OPENING: &str = r#"{"$attachment":"#;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Body {
    /// The value's own bytes, without the envelope.
    pub json: Bytes,
    pub attachments: Attachments,
}

/// Byte strings, end to end.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Attachments {
    bytes: Bytes,
    lengths: Vec<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Error)]
pub enum BadAttachments {
    #[error("attachments must be a list of at most {MAX_ATTACHMENTS} lengths in bytes")]
    Lengths,
    #[error("the frame and its attachments are longer than {MAX_FRAME} bytes together")]
    TooLong,
    #[error(
        "each attachment must be named exactly once, by a member \"data\": {{\"$attachment\": INDEX}} \
         or as a packed list, and $attachment can be no other key"
    )]
    References,
    #[error("a packed list must have as many numbers as its shape says, and only finite ones")]
    Numbers,
    #[error(transparent)]
    Json(#[from] JsonError),
}

impl Attachments {
    /// The `lengths` must add up to that of `bytes`.
    pub(crate) fn new(bytes: Bytes, lengths: Vec<usize>) -> Self {
        assert_eq!(bytes.len(), lengths.iter().sum::<usize>());
        Self { bytes, lengths }
    }

    pub fn is_empty(&self) -> bool {
        self.lengths.is_empty()
    }

    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    pub(crate) fn lengths(&self) -> &[usize] {
        &self.lengths
    }

    pub fn iter(&self) -> impl Iterator<Item = Bytes> {
        let mut rest = self.bytes.clone();
        self.lengths.iter().map(move |&length| rest.split_to(length))
    }

    /// The envelope's member that announces them, with its comma. It is empty if there are none.
    pub fn member(&self) -> String {
        announce(&self.lengths)
    }
}

impl<T: AsRef<[u8]>> From<&[T]> for Attachments {
    fn from(parts: &[T]) -> Self {
        let parts: Vec<_> = parts.iter().map(AsRef::as_ref).collect();
        Self::new(parts.concat().into(), parts.iter().map(|part| part.len()).collect())
    }
}

pub(crate) fn announce(lengths: &[usize]) -> String {
    match lengths {
        [] => String::new(),
        _ => format!(r#""attachments":{},"#, serde_json::json!(lengths)),
    }
}

/// Reads an envelope's `attachments`, in a line of `line_len` bytes.
pub(crate) fn parse_lengths(list: &[u8], line_len: usize) -> Result<Vec<usize>, BadAttachments> {
    // Counted first, since a list as long as a frame would take four times that in memory.
    let lengths = (memchr::memchr_iter(b',', list).count() < MAX_ATTACHMENTS)
        .then(|| serde_json::from_slice::<Vec<usize>>(list).ok());
    let lengths = lengths.flatten().ok_or(BadAttachments::Lengths)?;
    let total = lengths.iter().fold(line_len, |total, &length| total.saturating_add(length));
    if total > MAX_FRAME { Err(BadAttachments::TooLong) } else { Ok(lengths) }
}

/// Checks that `json` names each of `count` attachments once. Without any, no key is special.
pub fn check_references(json: &[u8], count: usize) -> Result<(), BadAttachments> {
    references(json, count).map(drop)
}

struct Reference {
    span: Range<usize>,
    index: usize,
    /// `None` if it stands for base64.
    packed: Option<Packed>,
}

/// In the order of the text.
fn references(json: &[u8], count: usize) -> Result<Vec<Reference>, BadAttachments> {
    let mut found = Vec::new();
    if count == 0 {
        return Ok(found);
    }
    let mut keys = 0;
    // The index and the start of the member before, if that has a reference's key.
    let mut last = None;
    json::scan(json, usize::MAX, |member| {
        if let Some((index, start)) = last.take()
            && member.key == b"data"
            && member.value.contains(&start)
            && is_single_member(&json[member.value.clone()])
            && found.len() < count
        {
            found.push(Reference { span: member.value.clone(), index, packed: None });
        }
        if member.key == REFERENCE_KEY.as_bytes() {
            keys += 1;
            if found.len() < count {
                found.extend(packed_reference(json, &member));
            }
            let digits = &json[member.value.clone()];
            let digits = digits[0].is_ascii_digit().then(|| str::from_utf8(digits).ok()).flatten();
            last = digits.and_then(|it| it.parse::<usize>().ok()).zip(Some(member.value.start));
        }
    })?;
    let mut indices: Vec<_> = found.iter().map(|it| it.index).collect();
    indices.sort_unstable();
    let is_complete = keys == count && indices.into_iter().eq(0..count);
    if is_complete { Ok(found) } else { Err(BadAttachments::References) }
}

/// It has one spelling, so that its text alone shows that it is the only member of its object.
fn packed_reference(json: &[u8], member: &json::Member<'_>) -> Option<Reference> {
    let Range { start, end } = member.value;
    if !json[..start].ends_with(PACKED_OPENING.as_bytes()) || json.get(end) != Some(&b'}') {
        return None;
    }
    let (index, packed) = Packed::parse(str::from_utf8(&json[start..end]).ok()?)?;
    // Its lists take the object's place, and an envelope adds up to two levels.
    let fits = member.depth + packed.dimensions() < MAX_DEPTH;
    let span = start - PACKED_OPENING.len()..end + 1;
    fits.then_some(Reference { span, index, packed: Some(packed) })
}

/// Whether a value that ends in a member with a number is an object with only that member.
fn is_single_member(value: &[u8]) -> bool {
    value[0] == b'{' && memchr::memchr(b':', value) == memchr::memrchr(b':', value)
}

impl Body {
    pub fn len(&self) -> usize {
        self.json.len() + self.attachments.bytes.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Checks its references, and the numbers of its packed lists.
    pub fn check(&self) -> Result<(), BadAttachments> {
        self.checked_references().map(drop)
    }

    /// False only if it has no packed list.
    pub(crate) fn may_be_packed(&self) -> bool {
        !self.attachments.is_empty() && memmem::find(&self.json, br#"{"$attachment":["#).is_some()
    }

    /// The same value as JSON alone, with base64 or a list in place of each reference.
    pub fn plain(&self) -> Result<Bytes, BadAttachments> {
        Ok(self.expand(false)?.json)
    }

    /// The same value with no packed list.
    pub(crate) fn unpacked(&self) -> Result<Self, BadAttachments> {
        if self.may_be_packed() { self.expand(true) } else { Ok(self.clone()) }
    }

    fn expand(&self, keeps_bytes: bool) -> Result<Self, BadAttachments> {
        if self.attachments.is_empty() {
            return Ok(self.clone());
        }
        let text = String::from_utf8_lossy(&self.json);
        let mut plain = String::with_capacity(text.len() + self.attachments.bytes.len() / 3 * 4);
        let (mut copied, mut kept) = (0, Vec::new());
        for (Reference { span, packed, .. }, bytes) in self.checked_references()? {
            plain.push_str(&text[copied..span.start]);
            copied = span.end;
            if let Some(packed) = packed {
                packed.write(&bytes, &mut plain);
            } else if keeps_bytes {
                plain += &format!("{PACKED_OPENING}{}}}", kept.len());
                kept.push(bytes);
            } else {
                plain.push('"');
                BASE64_STANDARD.encode_string(&bytes, &mut plain);
                plain.push('"');
            }
        }
        Ok(Self { json: (plain + &text[copied..]).into(), attachments: kept[..].into() })
    }

    /// Each with its attachment. Packing lets no more into a frame than text would.
    fn checked_references(&self) -> Result<Vec<(Reference, Bytes)>, BadAttachments> {
        let parts: Vec<_> = self.attachments.iter().collect();
        let (mut found, mut size) = (Vec::new(), self.json.len());
        for reference in references(&self.json, parts.len())? {
            let bytes = parts[reference.index].clone();
            size += reference.packed.as_ref().map_or(bytes.len(), |it| it.max_text_len);
            match &reference.packed {
                Some(packed) if !packed.accepts(&bytes) => return Err(BadAttachments::Numbers),
                _ if size > MAX_FRAME => return Err(BadAttachments::TooLong),
                _ => found.push((reference, bytes)),
            }
        }
        Ok(found)
    }
}

/// A body with no attachments.
impl<T: Into<Bytes>> From<T> for Body {
    fn from(json: T) -> Self {
        Self { json: json.into(), attachments: Attachments::default() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn plain(json: &'static str, parts: &[&[u8]]) -> Result<Bytes, BadAttachments> {
        Body { json: json.into(), attachments: parts.into() }.plain()
    }

    #[test]
    fn the_plain_form_has_base64_for_each_reference() {
        let json = r#"[{"data": { "$attachment": 1 }},{"n":1,"data":{"\u0024attachment":0}}]"#;
        let expected = r#"[{"data": ""},{"n":1,"data":"AAr/"}]"#;
        assert_eq!(plain(json, &[b"\0\n\xff", b""]), Ok(expected.into()));
        assert_eq!(plain(json, &[]), Ok(json.into()));
    }

    #[test]
    fn each_attachment_is_named_once_and_only_as_data() {
        for json in [
            r#"{"data":"none"}"#,
            r#"{"$attachment":0}"#,
            r#"{"other":{"$attachment":0}}"#,
            r#"{"data":[{"$attachment":0}]}"#,
            r#"{"data":{"$attachment":1}}"#,
            r#"{"data":{"$attachment":0.0}}"#,
            r#"{"data":{"$attachment":-0}}"#,
            r#"{"data":{"x":1,"$attachment":0}}"#,
            r#"{"data":{"$attachment":0,"x":1}}"#,
            r#"{"$attachment":0,"data":{}}"#,
            r#"{"data":{"$attachment":0},"$attachment":"x"}"#,
            r#"[{"data":{"$attachment":0}},{"data":{"$attachment":0}}]"#,
        ] {
            assert_eq!(plain(json, &[b"a"]), Err(BadAttachments::References), "{json}");
        }
    }

    #[test]
    fn a_packed_list_is_written_out_for_whoever_needs_that() {
        let json = r#"[{"$attachment":[0,"int32",2,1]},{"data":{"$attachment":1}}]"#;
        let body = Body {
            json: json.into(),
            attachments: [&b"\x07\0\0\0\xff\xff\xff\xff"[..], b"a"][..].into(),
        };
        assert_eq!(body.plain(), Ok(r#"[[[7],[-1]],{"data":"YQ=="}]"#.into()));
        let json = r#"[[[7],[-1]],{"data":{"$attachment":0}}]"#.into();
        assert_eq!(body.unpacked(), Ok(Body { json, attachments: [b"a"][..].into() }));
    }

    #[test]
    fn a_packed_list_keeps_the_rules_of_its_text() {
        let check = |json: String, bytes: &[u8]| {
            Body { json: json.into(), attachments: [bytes][..].into() }.check()
        };
        let floats = |shape: &str| format!(r#"{{"$attachment":[0,"float64",{shape}]}}"#);
        assert_eq!(check(floats("1"), &f64::MAX.to_le_bytes()), Ok(()));
        for bytes in [&f64::NAN.to_le_bytes()[..], &f64::NEG_INFINITY.to_le_bytes(), &[0; 9]] {
            assert_eq!(check(floats("1"), bytes), Err(BadAttachments::Numbers));
        }
        assert_eq!(check(floats("2600000"), &vec![0; 8 * 2_600_000]), Ok(()));
        assert_eq!(check(floats("2700000"), &vec![0; 8 * 2_700_000]), Err(BadAttachments::TooLong));
        let nested = |depth| "[".repeat(depth) + &floats("1,1,1") + &"]".repeat(depth);
        assert_eq!(check(nested(507), &[0; 8]), Ok(()));
        assert_eq!(check(nested(508), &[0; 8]), Err(BadAttachments::References));
        for json in [floats("1").replace('{', r#"{"a":0,"#), floats("1").replace('}', r#","a":0}"#)]
        {
            assert_eq!(check(json, &[0; 8]), Err(BadAttachments::References));
        }
    }

    #[test]
    fn lengths_are_bounded_in_number_and_in_sum() {
        let parse = |list: String| parse_lengths(list.as_bytes(), 100).map(|it| it.len());
        let zeros = |count| format!("{:?}", vec![0; count]);
        assert_eq!(parse(zeros(MAX_ATTACHMENTS)), Ok(MAX_ATTACHMENTS));
        assert_eq!(parse(zeros(MAX_ATTACHMENTS + 1)), Err(BadAttachments::Lengths));
        assert_eq!(parse("[-1]".into()), Err(BadAttachments::Lengths));
        assert_eq!(parse(format!("[{}]", MAX_FRAME - 100)), Ok(1));
        assert_eq!(parse(format!("[{},1]", MAX_FRAME - 100)), Err(BadAttachments::TooLong));
        assert_eq!(parse(format!("[{0},{0}]", u64::MAX)), Err(BadAttachments::TooLong));
    }
}

//! Reads DER one level at a time, with nothing skipped and nothing left over.
//!
//! x509-parser's own structures pass over trailing elements and long-winded lengths. Wherever two
//! parsers may read the same bytes differently, the signer could issue what we did not judge.

use x509_parser::asn1_rs::{Any, FromDer};

pub(crate) const BOOLEAN: u8 = 0x01;
pub(crate) const INTEGER: u8 = 0x02;
pub(crate) const BIT_STRING: u8 = 0x03;
pub(crate) const OCTET_STRING: u8 = 0x04;
pub(crate) const NULL: u8 = 0x05;
pub(crate) const OID: u8 = 0x06;
pub(crate) const UTF8_STRING: u8 = 0x0c;
pub(crate) const PRINTABLE_STRING: u8 = 0x13;
pub(crate) const SEQUENCE: u8 = 0x30;
pub(crate) const SET: u8 = 0x31;

/// What is wrong with a request's bytes.
pub(crate) struct Malformed(pub(crate) String);

pub(crate) fn malformed(what: impl Into<String>) -> Malformed {
    Malformed(what.into())
}

/// One tag, length and value.
#[derive(Clone, Copy)]
pub(crate) struct Element<'a> {
    /// The first byte: class, form and number together.
    pub(crate) tag: u8,
    pub(crate) content: &'a [u8],
    pub(crate) whole: &'a [u8],
}

impl<'a> Element<'a> {
    /// The one element that fills `bytes`.
    pub(crate) fn only(bytes: &'a [u8]) -> Result<Self, Malformed> {
        match Self::first(bytes)? {
            (element, []) => Ok(element),
            (_, rest) => Err(malformed(format!("{} bytes trail a DER structure", rest.len()))),
        }
    }

    fn first(bytes: &'a [u8]) -> Result<(Self, &'a [u8]), Malformed> {
        let (rest, any) = Any::from_der(bytes).map_err(|_| malformed("the request is not valid DER"))?;
        let (whole, content) = (&bytes[..bytes.len() - rest.len()], any.data);
        let length_bytes = match content.len() {
            0..0x80 => 1,
            length => 2 + length.ilog(256) as usize,
        };
        match whole.first() {
            Some(&tag) if whole.len() == 1 + length_bytes + content.len() => Ok((Self { tag, content, whole }, rest)),
            _ => Err(malformed("a DER tag or length is not in its shortest form")),
        }
    }

    /// The content, if the tag is `tag`.
    pub(crate) fn expect(self, tag: u8) -> Result<&'a [u8], Malformed> {
        if self.tag != tag {
            return Err(malformed(format!("found DER tag {:#04x} where {tag:#04x} belongs", self.tag)));
        }
        Ok(self.content)
    }

    /// Every element inside a structure with this `tag`.
    pub(crate) fn children(self, tag: u8) -> Result<Vec<Self>, Malformed> {
        let mut rest = self.expect(tag)?;
        let mut children = Vec::new();
        while !rest.is_empty() {
            let (child, after) = Self::first(rest)?;
            children.push(child);
            rest = after;
        }
        Ok(children)
    }

    /// The exactly `N` fields of a sequence.
    pub(crate) fn fields<const N: usize>(self) -> Result<[Self; N], Malformed> {
        let wrong = |found: Vec<Self>| malformed(format!("a DER sequence has {} fields; expected {N}", found.len()));
        self.children(SEQUENCE)?.try_into().map_err(wrong)
    }

    /// The bytes of a bit string that has no spare bits.
    pub(crate) fn bits(self) -> Result<&'a [u8], Malformed> {
        self.expect(BIT_STRING)?.strip_prefix(&[0]).ok_or_else(|| malformed("a bit string is not whole bytes"))
    }
}

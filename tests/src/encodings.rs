//! Other encodings of a signed certificate, which need no key and change its fingerprint.

use der::asn1::{Any, BitString, Null, UintRef};
use der::{Decode, Encode};

/// The order of the curve P-256.
const ORDER: &str = "ffffffff00000000ffffffffffffffffbce6faada7179e84f3b9cac2fc632551";

/// With one and with two NULLs after its signature; and, if that is ECDSA's (r, s), with (r, n − s) in its place.
pub(crate) fn others(certificate: &[u8]) -> Vec<Vec<u8>> {
    let [signed, algorithm, signature] = <[Any; 3]>::from_der(certificate).unwrap();
    let null = Any::encode_from(&Null).unwrap();
    let mut ends = vec![vec![signature.clone(), null.clone()], vec![signature.clone(), null.clone(), null]];
    if let Ok([r, s]) = <[UintRef<'_>; 2]>::from_der(signature.decode_as::<BitString>().unwrap().raw_bytes()) {
        let mirrored = [r, UintRef::new(&negated(s.as_bytes())).unwrap()].to_der().unwrap();
        ends.push(vec![Any::encode_from(&BitString::from_bytes(&mirrored).unwrap()).unwrap()]);
    }
    ends.into_iter().map(|end| [vec![signed.clone(), algorithm.clone()], end].concat().to_der().unwrap()).collect()
}

fn negated(number: &[u8]) -> Vec<u8> {
    let (mut difference, mut borrow) = (hex::decode(ORDER).unwrap(), false);
    for (digit, less) in difference.iter_mut().rev().zip(number.iter().rev().chain(std::iter::repeat(&0))) {
        (*digit, borrow) = digit.borrowing_sub(*less, borrow);
    }
    difference
}

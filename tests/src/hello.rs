//! TLS ClientHellos, built by hand so that they can be wrong.

/// A `server_name` extension that lists these names.
pub fn server_name(names: &[&str]) -> Vec<u8> {
    let entries = names.iter().flat_map(|name| [vec![0], sized(2, name.as_bytes())].concat());
    extension(0, &sized(2, &entries.collect::<Vec<_>>()))
}

/// Any extension.
pub fn extension(kind: u16, body: &[u8]) -> Vec<u8> {
    [&kind.to_be_bytes(), sized(2, body).as_slice()].concat()
}

/// A hello with these extensions, in records of at most `record_size` bytes.
pub fn client_hello(extensions: &[Vec<u8>], record_size: usize) -> Vec<u8> {
    let (version, random, session, ciphers, compression) =
        (vec![3, 3], vec![7; 32], sized(1, &[9; 32]), sized(2, &[0x13, 1]), sized(1, &[0]));
    let body =
        [version, random, session, ciphers, compression, sized(2, &extensions.concat())].concat();
    let message = [vec![1], sized(3, &body)].concat();
    message
        .chunks(record_size)
        .flat_map(|chunk| [vec![0x16, 3, 1], sized(2, chunk)].concat())
        .collect()
}

/// The bytes after their length, which takes `width` bytes.
pub fn sized(width: usize, bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u32).to_be_bytes()[4 - width..], bytes].concat()
}

//! The certificates that a sandbox trusts before it has a CA.

use std::{collections::HashSet, fs};

use super::process::Process;

/// Where Debian, Fedora, openSUSE and Alpine keep their bundle.
pub const BUNDLES: [&str; 5] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];
const MAX_FILES: usize = 16;
const MAX_BYTES: usize = 1 << 20;

/// As many of a caller's paths as are worth storing.
pub fn bounded(files: Option<Vec<String>>) -> Vec<String> {
    let is_path = |path: &String| path.len() < libc::PATH_MAX as usize;
    files.into_iter().flatten().filter(is_path).take(MAX_FILES).collect()
}

/// Those of `files` and of the usual bundle, as `process` sees them below `root`, and the host's.
/// An image with no bundle would otherwise lose the one that pip carries.
pub fn read(process: Process, root: &str, files: &[String], user: u32) -> Vec<Vec<u8>> {
    let inside =
        |path: &str| process.read_inside(root, path, user).ok().filter(|it| !it.is_empty());
    let texts =
        (files.iter().filter_map(|path| inside(path))).chain(BUNDLES.into_iter().find_map(inside));
    distinct(texts.flat_map(|text| certificates(&text)).chain(of_host()))
}

/// Each once, and as many as a bundle may hold.
pub fn distinct(certificates: impl Iterator<Item = Vec<u8>>) -> Vec<Vec<u8>> {
    let (mut seen, mut bytes) = (HashSet::new(), 0);
    let distinct = certificates.filter(|it| seen.insert(it.clone()));
    let fits = |certificate: &Vec<u8>| {
        bytes += certificate.len();
        bytes <= MAX_BYTES
    };
    distinct.take_while(fits).collect()
}

/// Those of the host's usual bundle.
pub fn of_host() -> Vec<Vec<u8>> {
    certificates(&BUNDLES.into_iter().find_map(|path| fs::read(path).ok()).unwrap_or_default())
}

/// The certificates of a PEM file, in DER. A key in it is left out.
pub fn certificates(text: &[u8]) -> Vec<Vec<u8>> {
    let blocks = pem::parse_many(text).unwrap_or_default().into_iter();
    blocks.filter(|block| block.tag() == "CERTIFICATE").map(pem::Pem::into_contents).collect()
}

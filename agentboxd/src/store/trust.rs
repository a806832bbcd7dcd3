//! The files in a sandbox's view through which its programs trust its CA.

use std::{fs, io, path::PathBuf, time::SystemTime};

use agentbox_api::{
    SandboxId,
    trust::{BUNDLE, CA, JAVA_BUNDLE},
};
use anyhow::Result;
use pem::{EncodeConfig, LineEnding, Pem};

use super::paths;
use crate::host::{files, roots};

/// Java's customary one. A trust store can be read without it.
const JAVA_PASSWORD: &[u8] = b"changeit";

pub fn bundle_path(id: &SandboxId) -> PathBuf {
    paths::view_dir(id).join(BUNDLE)
}

/// The certificates after the CA's, or `None` if nothing has been written.
pub fn read_roots(id: &SandboxId) -> io::Result<Option<Vec<Vec<u8>>>> {
    match fs::read(bundle_path(id)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        text => Ok(Some(roots::certificates(&text?).into_iter().skip(1).collect())),
    }
}

/// The certificates are in DER. A bundle that `may_be_mounted` by itself keeps its inode.
pub fn write(id: &SandboxId, ca: Vec<u8>, roots: Vec<Vec<u8>>, may_be_mounted: bool) -> Result<()> {
    let all = Vec::from_iter([ca].into_iter().chain(roots));
    let as_pem = |certificates: &[Vec<u8>]| {
        let blocks = Vec::from_iter(certificates.iter().map(|it| Pem::new("CERTIFICATE", &it[..])));
        pem::encode_many_config(&blocks, EncodeConfig::new().set_line_ending(LineEnding::LF))
    };
    let view = paths::view_dir(id);
    files::replace(&view.join(CA), as_pem(&all[..1]).as_bytes(), 0o644)?;
    files::replace(&view.join(JAVA_BUNDLE), &as_key_store(&all)?, 0o644)?;
    let (bundle, text) = (view.join(BUNDLE), as_pem(&all));
    match may_be_mounted {
        true => Ok(files::write(&bundle, text.as_bytes(), 0o644)?),
        false => files::replace(&bundle, text.as_bytes(), 0o644),
    }
}

fn as_key_store(certificates: &[Vec<u8>]) -> Result<Vec<u8>> {
    let (mut store, mut bytes) = (jks::KeyStore::new(), Vec::new());
    for (alias, content) in certificates.iter().cloned().enumerate() {
        let certificate = jks::Certificate { cert_type: "X509".into(), content };
        let entry = jks::TrustedCertificateEntry { creation_time: SystemTime::now(), certificate };
        store.set_trusted_certificate_entry(&alias.to_string(), entry)?;
    }
    store.store(&mut bytes, JAVA_PASSWORD)?;
    Ok(bytes)
}

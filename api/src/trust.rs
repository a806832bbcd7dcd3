//! How a sandbox's programs come to trust its CA.

use crate::paths::SANDBOX_DIR;

/// In [`SANDBOX_DIR`]: the CA's certificate.
pub const CA: &str = "ca.pem";
/// In [`SANDBOX_DIR`]: that, followed by all that the sandbox would trust without it.
pub const BUNDLE: &str = "ca-bundle.pem";
/// In [`SANDBOX_DIR`]: the same as a Java key store.
pub const JAVA_BUNDLE: &str = "ca-bundle.jks";

/// The variables that name the only file of certificates that a program trusts.
const BUNDLE_VARIABLES: [&str; 10] = [
    "SSL_CERT_FILE",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "REQUESTS_CA_BUNDLE",
    "PIP_CERT",
    "CARGO_HTTP_CAINFO",
    "AWS_CA_BUNDLE",
    "DENO_CERT",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
    "NIX_SSL_CERT_FILE",
];
/// npm trusts what Node does, unless it is given a file.
const NPM_VARIABLES: [&str; 2] = ["npm_config_cafile", "NPM_CONFIG_CAFILE"];
const NODE_VARIABLE: &str = "NODE_EXTRA_CA_CERTS";
const JAVA_VARIABLE: &str = "JAVA_TOOL_OPTIONS";

/// The changes to a workload's environment.
#[derive(Clone, Debug, Default)]
pub struct Trust {
    /// The variables to set.
    pub variables: Vec<(&'static str, String)>,
    /// The files that those named before. The bundle must hold their certificates.
    pub replaced_files: Vec<String>,
}

impl Trust {
    /// `given` looks up a variable that the workload would have otherwise.
    pub fn new(given: impl Fn(&str) -> Option<String>) -> Self {
        let given = |name: &str| given(name).filter(|value| !value.is_empty());
        let inside = |file: &str| format!("{SANDBOX_DIR}/{file}");
        let npm = NPM_VARIABLES.into_iter().filter(|name| given(name).is_some());
        let names = Vec::from_iter(BUNDLE_VARIABLES.into_iter().chain(npm));
        let mut replaced_files =
            Vec::from_iter(names.iter().chain([&NODE_VARIABLE]).filter_map(|name| given(name)));
        replaced_files.sort();
        replaced_files.dedup();

        let mut variables = Vec::from_iter(names.into_iter().map(|name| (name, inside(BUNDLE))));
        // Node adds its file to its own list, and reads it at every start.
        variables.push((NODE_VARIABLE, inside(given(NODE_VARIABLE).map_or(CA, |_| BUNDLE))));
        let store = format!("-Djavax.net.ssl.trustStore={}", inside(JAVA_BUNDLE));
        let options = Vec::from_iter(given(JAVA_VARIABLE).into_iter().chain([store]));
        variables.push((JAVA_VARIABLE, options.join(" ")));
        Self { variables, replaced_files }
    }
}

//! A sandbox's certificate authority, which vouches for its broker on inspected connections.

use agentbox_api::SandboxId;
use agentbox_policies::{DomainName, Rule, Target};
use anyhow::Result;
use jiff::{Timestamp, tz::TimeZone};
use rcgen::{
    BasicConstraints, CertificateParams, CidrSubnet, DistinguishedName, DnType,
    ExtendedKeyUsagePurpose, GeneralSubtree, IsCa, Issuer, KeyPair, KeyUsagePurpose,
    NameConstraints, SerialNumber, date_time_ymd,
};

/// The key goes with its sandbox, so the dates only have to outlast that.
const YEARS: i32 = 10;

pub struct Authority {
    key: KeyPair,
    name: String,
}

impl Authority {
    /// A new key, in PKCS #8.
    pub fn generate_key() -> Result<Vec<u8>> {
        Ok(KeyPair::generate()?.serialize_der())
    }

    pub fn new(sandbox: &SandboxId, key: &[u8]) -> Result<Self> {
        Ok(Self { key: key.try_into()?, name: format!("agentbox sandbox {sandbox}") })
    }

    /// Its own certificate in DER, valid for the names of these rules and for no address. There
    /// must be a rule, since no constraint at all would permit every name.
    pub fn certificate(&self, hosts: &[Rule]) -> Result<Vec<u8>> {
        let permitted = hosts.iter().filter_map(|rule| match rule.target() {
            Target::Name(name) | Target::Wildcard(name) => {
                Some(GeneralSubtree::DnsName(name.to_string()))
            }
            _ => None,
        });
        let permitted_subtrees = Vec::from_iter(permitted);
        anyhow::ensure!(!permitted_subtrees.is_empty(), "a CA needs a name to be valid for");
        let addresses =
            [CidrSubnet::from_v4_prefix([0; 4], 0), CidrSubnet::from_v6_prefix([0; 16], 0)];
        let excluded_subtrees = addresses.map(GeneralSubtree::IpAddress).into();
        let mut own = self.own();
        own.name_constraints = Some(NameConstraints { permitted_subtrees, excluded_subtrees });
        Ok(own.self_signed(&self.key)?.der().to_vec())
    }

    /// A server's certificate and its new key, both in DER.
    pub fn issue(&self, name: &DomainName) -> Result<(Vec<u8>, Vec<u8>)> {
        let (key, mut server) =
            (KeyPair::generate()?, parameters(DnType::OrganizationName, "agentbox broker"));
        server.subject_alt_names = CertificateParams::new([name.to_string()])?.subject_alt_names;
        server.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        server.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        server.use_authority_key_identifier_extension = true;
        let certificate = server.signed_by(&key, &Issuer::new(self.own(), &self.key))?;
        Ok((certificate.der().to_vec(), key.serialize_der()))
    }

    fn own(&self) -> CertificateParams {
        let mut own = parameters(DnType::CommonName, &self.name);
        own.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        own.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        own
    }
}

fn parameters(attribute: DnType, subject: &str) -> CertificateParams {
    let year = i32::from(Timestamp::now().to_zoned_datetime(TimeZone::UTC).year());
    let mut parameters = CertificateParams::default();
    parameters.not_before = date_time_ymd(year - 1, 1, 1);
    parameters.not_after = date_time_ymd(year + YEARS, 1, 1);
    parameters.serial_number = Some(SerialNumber::from(rand::random::<u64>()));
    parameters.distinguished_name = DistinguishedName::new();
    parameters.distinguished_name.push(attribute, subject);
    parameters
}

//! The controller's side: it signs certificates, and keeps the roll of the nodes that may use theirs.

use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::{Duration, SystemTime};

use anyhow::{Context, ensure};
use rcgen::{
    BasicConstraints, Certificate, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    PublicKeyData, SubjectPublicKeyInfo,
};

use crate::tls::{Acceptor, CONTROLLER, Peer, Pin};
use crate::{CA_CERTIFICATE, KEYS, certificate, read, save};

const DAY: Duration = Duration::from_secs(86_400);
/// Agents ask for a new one whenever they start, and daily.
const NODE_DAYS: u32 = 90;
const AUTHORITY_DAYS: u32 = 36_500;

pub struct Authority {
    roll: PathBuf,
    issuer: Issuer<'static, KeyPair>,
    pem: String,
    pin: Pin,
}

/// A node on the roll.
#[derive(Clone)]
pub struct Member {
    pub name: String,
    /// It relays commands, and runs no jobs.
    pub is_login: bool,
}

/// Lets any number of nodes join until it expires, and tells them which authority to trust.
pub struct Token {
    pub authority: Pin,
    expiry: u64,
    seal: blake3::Hash,
}

fn since_epoch() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

/// Valid from a day ago, so that clocks need not agree.
fn parameters(name: &str, days: u32) -> CertificateParams {
    let (mut parameters, now) = (CertificateParams::default(), rcgen::date_time_ymd(1970, 1, 1) + since_epoch());
    (parameters.not_before, parameters.not_after) = (now - DAY, now + DAY * days);
    parameters.distinguished_name.push(DnType::CommonName, name);
    parameters
}

impl Authority {
    pub fn create(dir: &Path) -> anyhow::Result<()> {
        ensure!(!crate::is_networked(dir), "{} already belongs to a cluster", dir.display());
        let (key, mut own) = (KeyPair::generate()?, parameters("berth cluster authority", AUTHORITY_DAYS));
        own.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        save(&dir.join(KEYS).join("ca.key"), &key.serialize_pem(), 0o600)?;
        save(&dir.join(CA_CERTIFICATE), &own.self_signed(&key)?.pem(), 0o644)
    }

    pub fn open(dir: &Path) -> anyhow::Result<Self> {
        let (pem, key) = (read(&dir.join(CA_CERTIFICATE))?, KeyPair::from_pem(&read(&dir.join(KEYS).join("ca.key"))?)?);
        let (issuer, pin) = (Issuer::from_ca_cert_pem(&pem, key)?, Pin::of(&certificate(&pem)?));
        Ok(Self { roll: dir.join(KEYS).join("nodes"), issuer, pem, pin })
    }

    pub fn certificate(&self) -> &str {
        &self.pem
    }

    /// It lets in a client with no certificate too, which must then show a token.
    pub fn acceptor(&self) -> anyhow::Result<Acceptor> {
        let (key, mut own, authority) =
            (KeyPair::generate()?, parameters(CONTROLLER, AUTHORITY_DAYS), certificate(&self.pem)?);
        own.subject_alt_names.push(rcgen::SanType::DnsName(CONTROLLER.try_into()?));
        own.extended_key_usages.push(ExtendedKeyUsagePurpose::ServerAuth);
        Acceptor::new(vec![own.signed_by(&key, &self.issuer)?.der().clone(), authority.clone()], &key, &authority, true)
    }

    /// For any node but an admin host, or for the one that is named.
    pub fn token(&self, lasts: Duration, name: Option<&str>) -> Token {
        let expiry = (since_epoch() + lasts).as_secs();
        Token { authority: self.pin, expiry, seal: self.seal(expiry, name) }
    }

    /// Puts a node on the roll, and gives its certificate.
    pub fn enrol(
        &self,
        token: &str,
        member: &Member,
        public_key: &[u8],
        is_admin_host: bool,
    ) -> anyhow::Result<String> {
        let (token, name) = (token.parse::<Token>()?, &member.name);
        let is_own = token.seal == self.seal(token.expiry, Some(name));
        let is_valid = is_own || token.seal == self.seal(token.expiry, None);
        ensure!(is_valid, "the token is not one of this cluster's, or is for another node: get one with `berth token`");
        ensure!(
            is_own || !is_admin_host,
            "{name} is in admin_hosts, and needs its own token: berth token --name {name}"
        );
        ensure!(since_epoch().as_secs() < token.expiry, "the token has expired: get a new one with `berth token`");
        let (path, entry) = (self.entry_path(name)?, entry(public_key, member.is_login));
        let certificate = self.sign(name, &SubjectPublicKeyInfo::from_der(public_key)?)?;
        let free = read(&path).map_or(!path.exists(), |known| known == entry);
        ensure!(
            free,
            "a node named {name} has already joined: give another --name, or first run `berth revoke {name}`"
        );
        save(&path, &entry, 0o600)?;
        Ok(certificate.pem())
    }

    pub fn recognise(&self, peer: &Peer) -> anyhow::Result<Member> {
        let known = read(&self.entry_path(&peer.name)?).unwrap_or_default();
        let is_login = [false, true].into_iter().find(|&is_login| known == entry(&peer.public_key, is_login));
        let is_login = is_login.with_context(|| format!("node {} has been revoked: it must join again", peer.name))?;
        Ok(Member { name: peer.name.clone(), is_login })
    }

    pub fn renew(&self, peer: &Peer) -> anyhow::Result<String> {
        Ok(self.sign(&self.recognise(peer)?.name, &SubjectPublicKeyInfo::from_der(&peer.public_key)?)?.pem())
    }

    pub fn revoke(&self, name: &str) -> anyhow::Result<()> {
        std::fs::remove_file(self.entry_path(name)?).with_context(|| format!("no node named {name} has joined"))?;
        Ok(std::fs::File::open(&self.roll)?.sync_all()?)
    }

    fn sign(&self, name: &str, key: &impl PublicKeyData) -> anyhow::Result<Certificate> {
        let mut node = parameters(name, NODE_DAYS);
        node.extended_key_usages.push(ExtendedKeyUsagePurpose::ClientAuth);
        Ok(node.signed_by(key, &self.issuer)?)
    }

    fn seal(&self, expiry: u64, name: Option<&str>) -> blake3::Hash {
        blake3::keyed_hash(
            &blake3::derive_key("berth join token", self.issuer.key().serialized_der()),
            &[&expiry.to_be_bytes(), name.unwrap_or_default().as_bytes()].concat(),
        )
    }

    fn entry_path(&self, name: &str) -> anyhow::Result<PathBuf> {
        let plain =
            name.starts_with(char::is_alphanumeric) && name.chars().all(|c| c.is_alphanumeric() || "-_.".contains(c));
        ensure!(plain && name.len() <= 63, "{name:?} is not a node's name: use up to 63 letters, digits, - _ and .");
        Ok(self.roll.join(name))
    }
}

fn entry(public_key: &[u8], is_login: bool) -> String {
    format!("{} {}\n", if is_login { "login" } else { "compute" }, blake3::hash(public_key))
}

impl fmt::Display for Token {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}.{}.{}", self.authority, self.expiry, self.seal)
    }
}

impl FromStr for Token {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        let parse = || match text.trim().split('.').collect::<Vec<_>>()[..] {
            [authority, expiry, seal] => Some(Self {
                authority: authority.parse().ok()?,
                expiry: expiry.parse().ok()?,
                seal: seal.parse().ok()?,
            }),
            _ => None,
        };
        parse().context("that is not a whole token: copy all that `berth token` prints")
    }
}

//! TLS in which a server is known by a pinned certificate, and a client by the cluster's authority.

use std::fmt;
use std::io;
use std::path::Path;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use rcgen::{CertificateParams, KeyPair};
use tokio::net::TcpStream;
use tokio_rustls::rustls::client::WebPkiServerVerifier;
use tokio_rustls::rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use tokio_rustls::rustls::crypto::{self, WebPkiSupportedAlgorithms};
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::version::TLS13;
use tokio_rustls::rustls::{
    self, AlertDescription, CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, ServerConfig,
    SignatureScheme,
};
use tokio_rustls::{TlsAcceptor, TlsConnector};

use crate::Identity;

/// Only the controller's certificate has this name, so that no node can pose as it.
pub const CONTROLLER: &str = "controller.berth";
const HANDSHAKE_TIME: Duration = Duration::from_secs(10);

pub type ClientStream = tokio_rustls::client::TlsStream<TcpStream>;
pub type ServerStream = tokio_rustls::server::TlsStream<TcpStream>;

/// The hash of a certificate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pin(blake3::Hash);

/// What a node's certificate says.
pub struct Peer {
    pub name: String,
    pub(crate) public_key: Vec<u8>,
}

#[derive(Clone)]
pub struct Acceptor(TlsAcceptor);

#[derive(Debug)]
struct Pinned(Pin, WebPkiSupportedAlgorithms);

impl Pin {
    pub fn of(certificate: &[u8]) -> Self {
        Self(blake3::hash(certificate))
    }
}

impl fmt::Display for Pin {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl FromStr for Pin {
    type Err = blake3::HexError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.parse().map(Self)
    }
}

impl Peer {
    pub fn of(certificate: &[u8]) -> Option<Self> {
        let (_, parsed) = x509_parser::parse_x509_certificate(certificate).ok()?;
        let name = parsed.subject().iter_common_name().next()?.as_str().ok()?.into();
        Some(Self { name, public_key: parsed.public_key().raw.into() })
    }

    pub fn at(stream: &ServerStream) -> Option<Self> {
        Self::of(stream.get_ref().1.peer_certificates()?.first()?)
    }
}

fn provider() -> Arc<crypto::CryptoProvider> {
    Arc::new(crypto::aws_lc_rs::default_provider())
}

fn roots(authority: &CertificateDer) -> Result<Arc<RootCertStore>, rustls::Error> {
    let mut roots = RootCertStore::empty();
    roots.add(authority.clone()).map(|()| Arc::new(roots))
}

pub fn private_key(key: &KeyPair) -> PrivateKeyDer<'static> {
    PrivateKeyDer::Pkcs8(key.serialize_der().into())
}

impl ServerCertVerifier for Pinned {
    fn verify_server_cert(
        &self,
        own: &CertificateDer,
        issuers: &[CertificateDer],
        name: &ServerName,
        stapled: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if Pin::of(own) == self.0 {
            return Ok(ServerCertVerified::assertion());
        }
        let authority =
            issuers.iter().find(|issuer| Pin::of(issuer) == self.0).ok_or(CertificateError::UnknownIssuer)?;
        let verifier = WebPkiServerVerifier::builder_with_provider(roots(authority)?, provider())
            .build()
            .map_err(|_| CertificateError::UnknownIssuer)?;
        verifier.verify_server_cert(own, &[], name, stapled, now)
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        by: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, by, signed, &self.1)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        by: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, by, signed, &self.1)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.1.supported_schemes()
    }
}

async fn in_time<T>(handshake: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    tokio::time::timeout(HANDSHAKE_TIME, handshake).await?.map_err(|error| {
        match error.get_ref().and_then(|inner| inner.downcast_ref()) {
            Some(
                rustls::Error::InvalidCertificate(CertificateError::UnknownIssuer | CertificateError::BadSignature)
                | rustls::Error::AlertReceived(AlertDescription::UnknownCA | AlertDescription::DecryptError),
            ) => io::Error::other(
                "wrong CA: the two ends belong to different clusters. Check the address, or join the node again",
            ),
            _ => error,
        }
    })
}

/// Only a node that is joining has no identity.
pub async fn dial(address: &str, server: Pin, identity: Option<&Identity>) -> io::Result<ClientStream> {
    let verifier = Pinned(server, provider().signature_verification_algorithms);
    let builder =
        ClientConfig::builder_with_provider(provider()).with_protocol_versions(&[&TLS13]).map_err(io::Error::other)?;
    let builder = builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
    let config = match identity {
        Some(own) => builder
            .with_client_auth_cert(vec![own.certificate.clone()], private_key(&own.key))
            .map_err(io::Error::other)?,
        None => builder.with_no_client_auth(),
    };
    let handshake = async {
        let stream = TcpStream::connect(address).await?;
        stream.set_nodelay(true)?;
        TlsConnector::from(Arc::new(config)).connect(CONTROLLER.try_into().map_err(io::Error::other)?, stream).await
    };
    in_time(handshake).await
}

impl Acceptor {
    pub(crate) fn new(
        chain: Vec<CertificateDer<'static>>,
        key: &KeyPair,
        authority: &CertificateDer,
        admits_strangers: bool,
    ) -> anyhow::Result<Self> {
        let clients = WebPkiClientVerifier::builder_with_provider(roots(authority)?, provider());
        let clients = if admits_strangers { clients.allow_unauthenticated() } else { clients }.build()?;
        let builder = ServerConfig::builder_with_provider(provider())
            .with_protocol_versions(&[&TLS13])?
            .with_client_cert_verifier(clients);
        Ok(Self(Arc::new(builder.with_single_cert(chain, private_key(key))?).into()))
    }

    /// For a process with no credentials, which the cluster's nodes can know by the pin.
    pub fn throwaway(dir: &Path) -> anyhow::Result<(Self, Pin)> {
        let (authority, key) =
            (crate::certificate(&crate::read(&dir.join(crate::CA_CERTIFICATE))?)?, KeyPair::generate()?);
        let own = CertificateParams::default().self_signed(&key).context("cannot make a certificate")?;
        Ok((Self::new(vec![own.der().clone()], &key, &authority, false)?, Pin::of(own.der())))
    }

    pub async fn accept(&self, stream: TcpStream) -> io::Result<ServerStream> {
        stream.set_nodelay(true)?;
        in_time(self.0.accept(stream)).await
    }
}

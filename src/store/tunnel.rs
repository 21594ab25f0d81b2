//! TLS to Postgres where `sslrootcert` names a file. libpq then trusts that file alone, and takes a self-signed
//! server that is in it. The driver also trusts every public authority, refuses such a server, and offers no hook to
//! change either, so it is given a private Unix socket that leads to a connection made here.

use std::{io, path::Path, sync::Arc};

use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::{CryptoProvider, WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature},
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
    server::ParsedCertificate,
};
use sqlx::postgres::{PgConnectOptions, PgSslMode};
use tempfile::TempDir;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    task::JoinSet,
};
use tokio_rustls::{TlsConnector, client::TlsStream};

use super::postgres_url::Settings;

/// The protocol's message that asks for TLS: its length, and its code.
const SSL_REQUEST: [u8; 8] = [0, 0, 0, 8, 0x04, 0xd2, 0x16, 0x2f];

/// It closes when dropped.
pub(super) struct Tunnel {
    _folder: TempDir,
    _listening: JoinSet<()>,
}

struct Server {
    address: (String, u16),
    name: ServerName<'static>,
    connector: TlsConnector,
}

impl Tunnel {
    /// Connects once, so that a certificate that does not pass is reported here. Also returns the driver's options.
    pub async fn open(settings: &Settings, roots: &Path) -> io::Result<(Self, PgConnectOptions)> {
        let server = Arc::new(Server::new(settings, roots)?);
        server.connect().await?.shutdown().await?;
        let mut builder = tempfile::Builder::new();
        #[cfg(unix)]
        builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
        let folder = builder.prefix("plimsoll-").tempdir()?;
        let listening = listen(&folder.path().join(format!(".s.PGSQL.{}", server.address.1)), server)?;
        let options = settings.options.clone().socket(folder.path()).ssl_mode(PgSslMode::Disable);
        Ok((Self { _folder: folder, _listening: JoinSet::from_iter([listening]) }, options))
    }
}

#[cfg(unix)]
fn listen(socket: &Path, server: Arc<Server>) -> io::Result<impl Future<Output = ()> + use<>> {
    let listener = tokio::net::UnixListener::bind(socket)?;
    Ok(async move {
        loop {
            let Ok((mut driver, _)) = listener.accept().await else {
                // Out of files, as a rule, which passes.
                tokio::time::sleep(std::time::Duration::from_millis(100)).await;
                continue;
            };
            let server = server.clone();
            tokio::spawn(async move {
                match tokio::time::timeout(std::time::Duration::from_secs(10), server.connect()).await {
                    // The driver sees a broken connection for itself.
                    Ok(Ok(mut postgres)) => drop(tokio::io::copy_bidirectional(&mut driver, &mut postgres).await),
                    Ok(Err(error)) => tracing::error!(%error, "cannot connect to Postgres"),
                    Err(_) => tracing::error!("cannot connect to Postgres: no answer"),
                }
            });
        }
    })
}

#[cfg(not(unix))]
fn listen(_: &Path, _: Arc<Server>) -> io::Result<std::future::Ready<()>> {
    Err(io::Error::other("a file as sslrootcert is supported only on Unix"))
}

impl Server {
    fn new(settings: &Settings, roots: &Path) -> io::Result<Self> {
        let unreadable = |key: &str, error: &dyn std::fmt::Display| io::Error::other(format!("{key}: {error}"));
        let certificates = |key: &str, file: &Path| {
            let read = CertificateDer::pem_file_iter(file).and_then(Iterator::collect::<Result<Vec<_>, _>>);
            read.map_err(|error| unreadable(key, &error))
        };
        let (listed, mut store) = (certificates("sslrootcert", roots)?, RootCertStore::empty());
        if store.add_parsable_certificates(listed.iter().cloned()).0 == 0 {
            return Err(unreadable("sslrootcert", &"the file holds no certificate"));
        }
        let provider = CryptoProvider::get_default().expect("the program installs one as it starts").clone();
        let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
        let builder = builder.map_err(io::Error::other)?;
        let verifier = Verifier {
            store,
            listed,
            checks_name: matches!(settings.options.get_ssl_mode(), PgSslMode::VerifyFull),
            algorithms: builder.crypto_provider().signature_verification_algorithms,
        };
        let builder = builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
        let config = match &settings.certificate_and_key {
            None => builder.with_no_client_auth(),
            Some((certificate, key)) => {
                let key = PrivateKeyDer::from_pem_file(key).map_err(|error| unreadable("sslkey", &error))?;
                builder.with_client_auth_cert(certificates("sslcert", certificate)?, key).map_err(io::Error::other)?
            }
        };
        let host = settings.options.get_host().trim_matches(['[', ']']).to_owned();
        Ok(Self {
            address: (settings.address.clone().unwrap_or_else(|| host.clone()), settings.options.get_port()),
            name: host.try_into().map_err(io::Error::other)?,
            connector: Arc::new(config).into(),
        })
    }

    async fn connect(&self) -> io::Result<TlsStream<TcpStream>> {
        let mut stream = TcpStream::connect(&self.address).await?;
        stream.set_nodelay(true)?;
        stream.write_all(&SSL_REQUEST).await?;
        if stream.read_u8().await? != b'S' {
            return Err(io::Error::other("the server does not support TLS"));
        }
        self.connector.connect(self.name.clone(), stream).await
    }
}

#[derive(Debug)]
struct Verifier {
    store: RootCertStore,
    listed: Vec<CertificateDer<'static>>,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer,
        intermediates: &[CertificateDer],
        name: &ServerName,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let parsed = ParsedCertificate::try_from(own)?;
        match verify_server_cert_signed_by_trust_anchor(&parsed, &self.store, intermediates, now, self.algorithms.all) {
            // `openssl req -x509` marks a certificate as an authority's, which is found only once its dates have passed.
            Err(Error::InvalidCertificate(CertificateError::Other(_))) if self.listed.contains(own) => {}
            result => result?,
        }
        if self.checks_name {
            verify_server_name(&parsed, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signed, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

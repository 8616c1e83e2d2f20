//! Decides whether a server's certificate is to be trusted. The checks themselves are rustls's.

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};

/// Which names a certificate from a trusted CA may have.
#[derive(Clone, Debug)]
pub(super) enum Names {
    Any,
    /// The one that is dialed. If that is none of these, which are the URL's hosts, then Cluster or
    /// Sentinel gave it, and one of these will do too.
    DialedOr(Vec<ServerName<'static>>),
}

/// Trusts a certificate that is pinned, or that a trusted CA has signed for the right name.
#[derive(Debug)]
pub(super) struct Verifier {
    pub(super) roots: RootCertStore,
    pub(super) pinned: Vec<CertificateDer<'static>>,
    pub(super) names: Names,
    pub(super) algorithms: WebPkiSupportedAlgorithms,
}

impl Verifier {
    fn verify_name(&self, parsed: &ParsedCertificate, dialed: &ServerName) -> Result<(), Error> {
        let Names::DialedOr(in_url) = &self.names else {
            return Ok(());
        };
        let is_discovered = in_url.iter().all(|name| name != dialed);
        if is_discovered && in_url.iter().any(|name| verify_server_name(parsed, name).is_ok()) {
            return Ok(());
        }
        verify_server_name(parsed, dialed)
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        intermediates: &[CertificateDer],
        dialed: &ServerName,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let (parsed, all) = (ParsedCertificate::try_from(certificate)?, self.algorithms.all);
        let chain = verify_server_cert_signed_by_trust_anchor(
            &parsed,
            &self.roots,
            intermediates,
            now,
            all,
        );
        if self.pinned.iter().any(|pinned| pinned == certificate) {
            // The dates are checked first. Whatever else is wrong with its chain, it is this very
            // certificate that the user trusts, and the handshake proves that the server has its key.
            chain.or_else(|error| if is_about_dates(&error) { Err(error) } else { Ok(()) })?;
        } else {
            chain?;
            self.verify_name(&parsed, dialed)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

fn is_about_dates(error: &Error) -> bool {
    use CertificateError::{Expired, ExpiredContext, NotValidYet, NotValidYetContext};
    matches!(
        error,
        Error::InvalidCertificate(
            Expired | ExpiredContext { .. } | NotValidYet | NotValidYetContext { .. }
        )
    )
}

/// For `#insecure`. It does not even parse the certificate, which may be of a version that rustls refuses.
#[derive(Debug)]
pub(super) struct TrustAnyone(pub(super) WebPkiSupportedAlgorithms);

impl ServerCertVerifier for TrustAnyone {
    fn verify_server_cert(
        &self,
        _: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(
        &self,
        _: &[u8],
        _: &CertificateDer,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}

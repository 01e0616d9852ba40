"""Certificates for origins, good and bad. Keys are made on each run and never kept."""

import ipaddress
import ssl
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from lab import process

Key = ec.EllipticCurvePrivateKey | rsa.RSAPrivateKey
Days = tuple[int, int]
"""The start and end of a certificate's validity, in days from now."""

CURRENT: Days = (-1, 30)
EXPIRED: Days = (-30, -2)
NOT_YET_VALID: Days = (2, 30)


def p256_key() -> Key:
    return ec.generate_private_key(ec.SECP256R1())


def p384_key() -> Key:
    return ec.generate_private_key(ec.SECP384R1())


def rsa_key(bits: int) -> Key:
    """Made of three primes, which is many times quicker and looks the same to a peer."""
    options = ("-pkeyopt", f"rsa_keygen_bits:{bits}", "-pkeyopt", "rsa_keygen_primes:3")
    text = process.run("openssl", "genpkey", "-algorithm", "RSA", *options).stdout
    key = serialization.load_pem_private_key(text.encode(), password=None)
    assert isinstance(key, rsa.RSAPrivateKey)
    return key


def pem(*certificates: x509.Certificate) -> str:
    return "".join(c.public_bytes(serialization.Encoding.PEM).decode() for c in certificates)


@dataclass(frozen=True)
class Identity:
    """A key with its certificate, and the certificates that a server sends after it."""

    key: Key
    certificate: x509.Certificate
    chain: tuple[x509.Certificate, ...] = ()

    def issue_leaf(
        self,
        *names: str,
        common_name: str = "origin",
        key: Key | None = None,
        days: Days = CURRENT,
        purpose: x509.ObjectIdentifier = ExtendedKeyUsageOID.SERVER_AUTH,
    ) -> "Identity":
        key = key or p256_key()
        builder = _builder(common_name, key, days, authority=False)
        builder = builder.add_extension(x509.ExtendedKeyUsage([purpose]), critical=False)
        if names:
            alternatives = x509.SubjectAlternativeName(map(_alternative, names))
            builder = builder.add_extension(alternatives, critical=False)
        return self._sign(builder, key)

    def issue_authority(
        self, common_name: str, key: Key | None = None, days: Days = CURRENT
    ) -> "Identity":
        key = key or p256_key()
        return self._sign(_builder(common_name, key, days, authority=True), key)

    def _sign(self, builder: x509.CertificateBuilder, key: Key) -> "Identity":
        key_id = x509.AuthorityKeyIdentifier.from_issuer_public_key(self.key.public_key())
        builder = builder.issuer_name(self.certificate.subject)
        certificate = builder.add_extension(key_id, critical=False).sign(self.key, hashes.SHA256())
        is_root = self.certificate.issuer == self.certificate.subject
        return Identity(key, certificate, () if is_root else (self.certificate, *self.chain))

    def with_chain(self, chain: Sequence[x509.Certificate]) -> "Identity":
        return Identity(self.key, self.certificate, tuple(chain))

    def key_pem(self) -> str:
        return self.key.private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.PKCS8,
            serialization.NoEncryption(),
        ).decode()

    def write(self, path: Path) -> Path:
        """Saves the chain and the key in one file, as servers take them."""
        path.write_text(pem(self.certificate, *self.chain) + self.key_pem())
        return path

    def server_context(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        with tempfile.NamedTemporaryFile() as file:
            context.load_cert_chain(self.write(Path(file.name)))
        return context


def new_root(common_name: str, key: Key | None = None, days: Days = CURRENT) -> Identity:
    key = key or p256_key()
    builder = _builder(common_name, key, days, authority=True).issuer_name(_name(common_name))
    return Identity(key, builder.sign(key, hashes.SHA256()))


def _name(common_name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common_name)])


def _alternative(name: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(name))
    except ValueError:
        return x509.DNSName(name)


def _builder(common_name: str, key: Key, days: Days, *, authority: bool) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    usage = x509.KeyUsage(
        digital_signature=True,
        key_cert_sign=authority,
        crl_sign=authority,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        encipher_only=False,
        decipher_only=False,
    )
    return (
        x509.CertificateBuilder()
        .subject_name(_name(common_name))
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now + timedelta(days=days[0]))
        .not_valid_after(now + timedelta(days=days[1]))
        .add_extension(x509.BasicConstraints(ca=authority, path_length=None), critical=True)
        .add_extension(usage, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
    )

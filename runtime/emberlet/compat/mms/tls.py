"""MMS's three sources of a certificate, as the PEM files that the listeners take."""

import atexit
import tempfile
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from emberlet.core.errors import UsageError
from emberlet.core.extras import requires_extra
from emberlet.core.logs import log

_JAVA_ONLY_FORMATS = (b"\xfe\xed\xfe\xed", b"\xce\xce\xce\xce")  # how JKS and JCEKS files begin


def tls_flags(values: Mapping[str, Any]) -> dict[str, str]:
    key, certificate = values.get("private_key_file"), values.get("certificate_file")
    if keystore := values.get("keystore"):
        if key or certificate:
            log.warning("private_key_file and certificate_file have no effect beside keystore")
        return {"tls_certificate_file": _from_keystore(keystore, values.get("keystore_pass", "changeit"))}
    if key and certificate:
        return {"tls_certificate_file": certificate, "tls_key_file": key}
    if key or certificate:
        raise UsageError("private_key_file and certificate_file go together, and only one is set")
    log.warning("There is no keystore or certificate_file, so https uses a self-signed certificate")
    return {"tls_certificate_file": _self_signed()}


def _from_keystore(path: str, password: str) -> str:
    """The file tells its own type, so `keystore_type` is not needed."""
    try:
        content = Path(path).read_bytes()
    except OSError as error:
        raise UsageError(f"cannot read the keystore {path}: {error.strerror}") from None
    if content.startswith(_JAVA_ONLY_FORMATS):
        raise UsageError(
            f"the keystore {path} is in a format that only Java reads. Convert it: "
            f"keytool -importkeystore -srckeystore {path} -destkeystore keystore.p12 -deststoretype PKCS12"
        )
    with requires_extra("keystore", "A keystore"):
        from cryptography.hazmat.primitives.serialization import pkcs12
    try:
        key, certificate, issuers = pkcs12.load_key_and_certificates(content, password.encode())
    except ValueError:
        raise UsageError(f"the keystore {path} is not PKCS12, or keystore_pass is not its password") from None
    if not (key and certificate):
        raise UsageError(f"the keystore {path} holds no key with a certificate")
    return _pem_file(key, [certificate, *issuers])


def _self_signed() -> str:
    with requires_extra("keystore", "A self-signed certificate"):
        from cryptography import x509
        from cryptography.hazmat.primitives import hashes
        from cryptography.hazmat.primitives.asymmetric import ec

    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "localhost")])
    certificate = x509.CertificateBuilder(
        issuer_name=name,
        subject_name=name,
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
        not_valid_before=now - timedelta(days=1),
        not_valid_after=now + timedelta(days=3650),
    ).add_extension(x509.SubjectAlternativeName([x509.DNSName("localhost")]), critical=False)
    return _pem_file(key, [certificate.sign(key, hashes.SHA256())])


def _pem_file(key: Any, chain: Sequence[Any]) -> str:
    """Python's `ssl` reads keys only from files. Only this user can read it, and it goes when the server does."""
    from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

    with tempfile.NamedTemporaryFile(prefix="emberlet-tls-", suffix=".pem", delete=False) as file:
        atexit.register(Path(file.name).unlink, missing_ok=True)
        file.write(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
        file.writelines(certificate.public_bytes(Encoding.PEM) for certificate in chain)
    return file.name

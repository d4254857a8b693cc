"""Makes, loads and uses the Ed25519 key that signs the ledger."""

import hmac
import os
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Self

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from turnwatch.core.errors import UsageError
from turnwatch.files.text import read_text
from turnwatch.store.store import clear_file_errors, state_folder

KEY_NAME = "signing.key"
LAST_CHECKPOINT_NAME = "checkpoint.json"


class Signer:
    def __init__(self, key: Ed25519PrivateKey, *, new: bool = False) -> None:
        self._key = key
        self.new = new  # made just now, so it cannot have signed anything before
        self.public_key: str = key.public_key().public_bytes_raw().hex()

    @classmethod
    def load(cls, folder: Path | None, key_file: Path | None = None) -> Self:
        """Load the key from `key_file`, TURNWATCH_KEY_FILE or the folder, making one if needed."""
        if supplied := key_file or os.environ.get("TURNWATCH_KEY_FILE"):
            return cls(read_private_key(Path(supplied)))
        folder = state_folder(folder)
        with clear_file_errors(folder):
            signed_before = (folder / LAST_CHECKPOINT_NAME).exists()
            new = not (folder / KEY_NAME).exists()
            if new and signed_before:
                raise UsageError(
                    f"the ledger in {folder} was signed with a key that is not there:"
                    " name its file with --key, or use another --state"
                )
            if new:
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                _make_key(folder / KEY_NAME)
        return cls(read_private_key(folder / KEY_NAME), new=new)

    def sign(self, message: bytes) -> str:
        return self._key.sign(message).hex()

    def secret_for(self, purpose: str) -> bytes:
        """Derive a key for another purpose, which reveals nothing of the signing key."""
        return hmac.digest(self._key.private_bytes_raw(), purpose.encode(), "sha256")


def is_signed(message: bytes, signature: str, public_key: str) -> bool:
    try:
        raw = bytes.fromhex(signature)
        Ed25519PublicKey.from_public_bytes(bytes.fromhex(public_key)).verify(raw, message)
    except (InvalidSignature, ValueError):
        return False
    return raw.hex() == signature  # one spelling only, or a signed line could be changed


def read_private_key(file: Path) -> Ed25519PrivateKey:
    data = read_text(file).encode()
    key: object = None
    with suppress(ValueError, TypeError, UnsupportedAlgorithm):
        if b"OPENSSH" in data:
            key = serialization.load_ssh_private_key(data, None)
        else:
            key = serialization.load_pem_private_key(data, None)
    if not isinstance(key, Ed25519PrivateKey):
        raise UsageError(
            f"{file} is not an Ed25519 private key without a passphrase;"
            " `openssl genpkey -algorithm ed25519` makes one"
        )
    return key


def parse_public_key(given: str) -> str:
    """Return a key's 64 hex digits, given those digits or a file in hex, PEM or SSH form."""
    text = given.strip()
    if os.path.exists(given):  # noqa: PTH110 (Path.exists raises on a long name)
        text = read_text(Path(given)).strip()
    key: object = None
    with suppress(ValueError, UnsupportedAlgorithm):
        if text.startswith("-----"):
            key = serialization.load_pem_public_key(text.encode())
        elif text.startswith("ssh-"):
            key = serialization.load_ssh_public_key(text.encode())
        else:
            key = Ed25519PublicKey.from_public_bytes(bytes.fromhex(text))
    if not isinstance(key, Ed25519PublicKey):
        raise UsageError(
            "--public-key takes the 64 hex digits that `turnwatch ledger key` prints,"
            " or a file with an Ed25519 public key"
        )
    return key.public_bytes_raw().hex()


def _make_key(file: Path) -> None:
    """Write a new key atomically. If two processes do so at once, the first one wins."""
    pem = Ed25519PrivateKey.generate().private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    with tempfile.NamedTemporaryFile(dir=file.parent) as draft:  # mode 0600
        draft.write(pem)
        draft.flush()
        os.fsync(draft.fileno())
        with suppress(FileExistsError):
            os.link(draft.name, file)
    folder = os.open(file.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)

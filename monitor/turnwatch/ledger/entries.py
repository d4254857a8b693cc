"""Encodes and decodes a ledger entry, byte for byte as docs/reference/ledger.md specifies it."""

import json
from collections.abc import Mapping
from hashlib import sha256
from typing import Any

import msgspec

VERSION = 1
NO_HASH = "0" * 64  # what the first entry follows

Entry = dict[str, Any]

_HASH_MEMBER = len(',"hash":""}') + 64
_SIGNATURE_MEMBER = len(',"signature":""') + 128
_SIGNING_CONTEXT = b"turnwatch ledger 1\n"


def encode(value: object) -> bytes:
    try:
        return msgspec.json.encode(value, enc_hook=str)
    except UnicodeEncodeError:  # a file name that is not UTF-8 must still lead to its file
        plain = msgspec.to_builtins(value, enc_hook=str)
        return json.dumps(plain, separators=(",", ":")).encode()


def decode(line: bytes) -> Entry:
    """Raises ValueError unless the line is a JSON object."""
    try:
        try:
            entry = msgspec.json.decode(line)
        except msgspec.DecodeError:
            entry = json.loads(line)
    except RecursionError:
        entry = None
    if not isinstance(entry, dict):
        raise ValueError("not a JSON object")
    return entry


def body_of(members: Mapping[str, object]) -> bytes:
    """Encode an object without its closing brace, so that a signature and a hash can follow."""
    return encode(members)[:-1]


def message(body: bytes) -> bytes:
    """Return the bytes that a signature signs."""
    return _SIGNING_CONTEXT + body


def with_signature(body: bytes, signature: str) -> bytes:
    return b'%b,"signature":"%b"' % (body, signature.encode())


def with_hash(body: bytes) -> bytes:
    return b'%b,"hash":"%b"}' % (body, sha256(body).hexdigest().encode())


def matches_its_hash(line: bytes) -> bool:
    return with_hash(line[:-_HASH_MEMBER]) == line


def ends_with_hash(line: bytes) -> bool:
    return line[-_HASH_MEMBER:].startswith(b',"hash":"')


def stated_hash(line: bytes) -> str:
    return line[-66:-2].decode("ascii", "replace")


def split_signature(line: bytes) -> tuple[bytes, str]:
    """Return a signed entry's body and signature. A misplaced signature comes back empty."""
    signed = line[:-_HASH_MEMBER]
    body, signature = signed[:-_SIGNATURE_MEMBER], signed[-129:-1].decode("ascii", "replace")
    return body, signature if with_signature(body, signature) == signed else ""

"""Images and documents: what type they are, and how they are spelled in JSON."""

import base64
import re
from typing import NamedTuple

from ..errors import InvalidInput
from ..jsonio import Json
from .json_access import string
from .neutral import Document, Image, Opaque

PDF = "application/pdf"
WEB_IMAGES = frozenset({"image/png", "image/jpeg", "image/gif", "image/webp"})

# Python's `mimetypes` reads the machine's own tables, and a request must not depend on the machine.
BY_EXTENSION = {
    "png": "image/png",
    "jpeg": "image/jpeg",
    "jpg": "image/jpeg",
    "gif": "image/gif",
    "webp": "image/webp",
    "heic": "image/heic",
    "pdf": PDF,
    "txt": "text/plain",
    "md": "text/markdown",
    "csv": "text/csv",
    "html": "text/html",
    "json": "application/json",
    "doc": "application/msword",
    "docx": "application/vnd.openxmlformats-officedocument.wordprocessingml.document",
    "xls": "application/vnd.ms-excel",
    "xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
    "pptx": "application/vnd.openxmlformats-officedocument.presentationml.presentation",
    "mp3": "audio/mpeg",
    "wav": "audio/wav",
    "mp4": "video/mp4",
}
EXTENSIONS = {media_type: extension for extension, media_type in reversed(BY_EXTENSION.items())}

_SIGNATURES = {
    "image/png": re.compile(rb"\x89PNG"),
    "image/jpeg": re.compile(rb"\xff\xd8\xff"),
    "image/gif": re.compile(rb"GIF8[79]a"),
    "image/webp": re.compile(rb"RIFF....WEBP", re.DOTALL),
    PDF: re.compile(rb"%PDF-"),
}
_URL = re.compile(r"[a-z][a-z0-9+.-]*://.", re.IGNORECASE)


class Media(NamedTuple):
    """An Image or Document that has been checked. It has bytes or a URL, never both."""

    media_type: str  # "image/*" for an image whose URL does not tell
    data: bytes
    url: str
    name: str

    @property
    def is_image(self) -> bool:
        return self.media_type.startswith("image/")

    @property
    def is_web_image(self) -> bool:
        """Whether it is an image that every provider reads."""
        return self.media_type in WEB_IMAGES or self.media_type == "image/*"

    @property
    def is_text(self) -> bool:
        return bool(self.data) and (self.media_type.startswith("text/") or self.media_type == "application/json")

    @property
    def is_reachable(self) -> bool:
        """Whether any provider can get at it, as none can in another's bucket."""
        return bool(self.data) or self.url.lower().startswith(("http://", "https://"))

    @property
    def base64(self) -> str:
        return base64.b64encode(self.data).decode()

    @property
    def as_url(self) -> str:
        return self.url or f"data:{self.media_type};base64,{self.base64}"

    @property
    def as_text(self) -> str:
        return self.data.decode("utf-8-sig", "replace")

    @property
    def filename(self) -> str:
        """A name with the extension by which providers tell a file's type."""
        stem = self.name or "document"
        extension = EXTENSIONS.get(self.media_type)
        return stem if not extension or _type_by_name(stem) == self.media_type else f"{stem}.{extension}"


def resolve(part: Image | Document) -> Media:
    """Checks what a user made, and finds its type."""
    what = type(part).__name__
    name = part.name if isinstance(part, Document) else None
    if not all(isinstance(value, str | None) for value in (part.media_type, part.url, name)):
        raise InvalidInput(f"The {what}'s media_type, url or name is not a string.", "Pass strings.")
    if not isinstance(part.data, bytes | bytearray | None) or bool(part.data) == bool(part.url):
        raise InvalidInput(f"The {what} needs either bytes or a URL.", "Pass data=path.read_bytes(), or url=.")
    data, url, declared = bytes(part.data or b""), part.url or "", part.media_type or ""
    if url.startswith("data:"):
        header, _, encoded = url.partition(",")
        data, url, declared = decode_base64(encoded) if header.endswith(";base64") else b"", "", declared or header[5:]
    if not data and not _URL.match(url):
        raise InvalidInput(
            f"The {what}'s url is neither a URL nor base64 data.", "For a file, pass its bytes as data=."
        )
    media_type = _type_of(data, declared, name or "", url) or ("image/*" if url and isinstance(part, Image) else "")
    if not media_type:
        raise InvalidInput(f"The {what}'s type cannot be told from its bytes or name.", "Pass media_type=.")
    return Media(media_type, data, url, name or "")


def read_media(
    what: str, *, data: Json = None, url: Json = None, media_type: Json = None, name: Json = None
) -> Image | Document | Opaque:
    """The neutral form of a wire's "image" or other file. Opaque where it is only an id, or cannot be decoded."""
    content, label = decode_base64(string(data)) or None, string(name) or None
    address, declared = None if content else string(url), string(media_type)
    try:
        found = resolve(
            Image(content, declared, address) if what == "image" else Document(content, declared, address, label)
        )
    except InvalidInput:
        return Opaque(what)
    if found.is_image:
        return Image(found.data or None, None if found.media_type == "image/*" else found.media_type, found.url or None)
    return Document(found.data or None, found.media_type, found.url or None, label)


def read_text_file(text: Json, name: Json) -> Document | Opaque:
    data = string(text).encode(errors="replace")
    return Document(data, "text/plain", name=string(name) or None) if data else Opaque("document")


def decode_base64(encoded: str) -> bytes:
    """Either base64 alphabet, padded or not: Google's SDK writes the URL-safe one."""
    try:
        return base64.urlsafe_b64decode(encoded + "==")
    except ValueError:
        return b""


def type_by_signature(data: bytes) -> str:
    return next((media_type for media_type, signature in _SIGNATURES.items() if signature.match(data)), "")


def _type_of(data: bytes, declared: str, name: str, url: str) -> str:
    declared = declared.partition(";")[0].strip().lower().replace("image/jpg", "image/jpeg")
    if declared == "application/octet-stream":
        declared = ""
    # Providers refuse an image whose bytes belie its label.
    if (not declared or declared.startswith("image/")) and (found := type_by_signature(data)):
        return found
    return declared or _type_by_name(name) or _type_by_name(url.partition("?")[0].partition("#")[0])


def _type_by_name(name: str) -> str:
    _, dot, extension = name.rpartition(".")
    return BY_EXTENSION.get(extension.lower(), "") if dot else ""

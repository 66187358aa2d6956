"""The most input that a request can be billed for."""

import re

_PROVIDERS_OWN_TOKENS = 1024  # its chat template, and the prompt that explains tools
# These are billed by pixels and pages, which a few bytes or an address can stand for.
_ATTACHMENT = re.compile(rb'"type": ?"(?:input_)?(?:(image|image_url)|document|file)"')
_IMAGE_TOKENS, _DOCUMENT_TOKENS = 8_000, 200_000


def input_bound(content: bytes) -> int:
    """No token of text is shorter than a byte."""
    attached = sum(_IMAGE_TOKENS if image else _DOCUMENT_TOKENS for image in _ATTACHMENT.findall(content))
    return len(content) + attached + _PROVIDERS_OWN_TOKENS

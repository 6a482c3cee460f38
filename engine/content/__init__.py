"""Reduces arguments, results and prompts to keyed digests, so that nothing later holds their text."""

from engine.content.digester import Asked, Digester, digest_name, fits_parsed
from engine.content.text import WORD_BYTES

__all__ = ["WORD_BYTES", "Asked", "Digester", "digest_name", "fits_parsed"]

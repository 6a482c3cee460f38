"""The secret that keys digests in the tests."""

SECRET = b"a secret that only the tests ever use"

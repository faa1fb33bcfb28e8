"""Reach a bucket of Google Cloud Storage. obstore finds the application default credentials itself."""

import os
from functools import cache, partial
from typing import Any

from obstore.store import GCSStore

from scorewatch.storage.bucket import NO_RETRIES, REQUEST_TIMEOUT, Bucket, os_errors


class GoogleBucket(Bucket):
    """A bucket, through the XML API."""

    service = "Cloud Storage"
    revision = "version"  # Its conditional puts quote the object's generation, and ignore ETags.


@cache
def bucket(name: str) -> Bucket:
    """A bucket of Google Cloud Storage, or of the emulator that the environment names."""
    settings: dict[str, Any] = {}
    if emulator := os.environ.get("STORAGE_EMULATOR_HOST"):  # Google's own clients send it no credentials either.
        settings = {"base_url": emulator if "://" in emulator else f"http://{emulator}", "skip_signature": True}
    elif endpoint := os.environ.get("GOOGLE_BASE_URL"):
        settings = {"base_url": endpoint}
    options: Any = {"allow_http": settings.get("base_url", "").startswith("http://"), "timeout": REQUEST_TIMEOUT}
    store = partial(GCSStore, name, client_options=options, **settings)
    with os_errors(GoogleBucket.service):
        return GoogleBucket(store(), store(retry_config=NO_RETRIES))

"""Reach a container of Azure Blob Storage or Data Lake Storage. obstore reads the AZURE_* variables itself."""

import os
from functools import cache, partial
from typing import Any

from obstore.store import AzureStore

from scorewatch.storage.bucket import NO_RETRIES, REQUEST_TIMEOUT, Bucket, os_errors

# The parts of a connection string, which the Azure CLI and portal hand out and obstore does not read.
CONNECTION_PARTS = {
    "AccountName": "account_name",
    "AccountKey": "account_key",
    "SharedAccessSignature": "sas_key",
    "BlobEndpoint": "endpoint",
}


class AzureBucket(Bucket):
    """A container."""

    service = "Azure"


@cache
def bucket(name: str) -> Bucket:
    """`name` is a container, or `container@account.dfs.core.windows.net` as Spark writes it."""
    container, _, host = name.partition("@")
    settings = _connection_string()
    if host:
        account = host.partition(".")[0]
        if settings.get("account_name", account) != account:
            settings = {}  # The connection string is another account's.
        settings["account_name"] = account
        if host.endswith(".fabric.microsoft.com"):
            settings["use_fabric_endpoint"] = True
    if endpoint := os.environ.get("AZURE_STORAGE_ENDPOINT") or os.environ.get("AZURE_ENDPOINT"):
        settings.setdefault("endpoint", endpoint)
    options: Any = {"allow_http": settings.get("endpoint", "").startswith("http://"), "timeout": REQUEST_TIMEOUT}
    store = partial(AzureStore, container, client_options=options, **settings)
    with os_errors(AzureBucket.service):
        return AzureBucket(store(), store(retry_config=NO_RETRIES))


def _connection_string() -> dict[str, Any]:
    parts = dict(part.partition("=")[::2] for part in os.environ.get("AZURE_STORAGE_CONNECTION_STRING", "").split(";"))
    if parts.get("UseDevelopmentStorage") == "true":
        return {"use_emulator": True}
    settings = {name: parts[part] for part, name in CONNECTION_PARTS.items() if part in parts}
    if "endpoint" in settings:
        settings.setdefault("account_name", settings["endpoint"].partition("://")[2].partition(".")[0])
    elif parts.keys() >= {"AccountName", "EndpointSuffix"}:
        settings["endpoint"] = f"https://{parts['AccountName']}.blob.{parts['EndpointSuffix']}"
    return settings

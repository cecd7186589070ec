"""Turns the settings of a working fsspec file system into those of the native client.

Each function returns None where a setting has no counterpart, so that it keeps its meaning.
"""

import contextlib
import datetime
import functools
import inspect
import os
import re
import urllib.parse
import urllib.request
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from .native import Recipe

_SCOPE = re.compile(r"AWS4-HMAC-SHA256 Credential=[^/]*/\d+/([^/]*)/s3/aws4_request")
_USUAL_HEADERS = ("date", "content-sha256", "security-token", "checksum-mode", "request-payer")
_AZURE_SCOPE = "https://storage.azure.com/.default"
WEB_SECONDS = 60  # for connecting, and for each part of a reply


def _client_options(connect_seconds: float | None, read_seconds: float | None) -> dict[str, Any]:
    """A long range on a slow line may take any time, for as long as bytes keep coming."""
    never = datetime.timedelta(days=1)
    connect, read = (
        datetime.timedelta(seconds=seconds) if seconds else never
        for seconds in (connect_seconds, read_seconds)
    )
    return {"allow_http": True, "timeout": never, "connect_timeout": connect, "read_timeout": read}


class S3Route(NamedTuple):
    """Where botocore sends the requests for a bucket, after all its settings and any redirect."""

    bucket: str
    endpoint: str  # up to the key
    region: str | None  # that it signs for; None if it does not sign
    requester_pays: bool


def _route_of(request: Any, bucket: str, key: str) -> S3Route | None:
    headers = {name.lower(): value for name, value in request.headers.items()}
    signature = headers.get("authorization", "")
    scope = _SCOPE.match(signature.decode() if isinstance(signature, bytes) else signature)
    amazons = {name.removeprefix("x-amz-") for name in headers if name.startswith("x-amz-")}
    endpoint = request.url.removesuffix(f"/{urllib.parse.quote(key)}")
    if endpoint == request.url or (signature and not scope) or amazons.difference(_USUAL_HEADERS):
        return None
    return S3Route(bucket, endpoint, scope and scope[1], "request-payer" in amazons)


def _botocore_client(system: Any, bucket: str) -> Any:
    from fsspec.asyn import sync

    system.connect()
    return sync(system.loop, system.get_s3, bucket)


@contextlib.contextmanager
def watching_s3(system: Any, path: str) -> Iterator[list[S3Route]]:
    """Yield a list that gains the route of each request for this object, if that can be copied."""
    (bucket, key, _), routes = system.split_path(path), list[S3Route]()

    def note(request: Any, **_: Any) -> None:
        routes.extend(filter(None, [_route_of(request, bucket, key)]))

    events = _botocore_client(system, bucket).meta.events
    system.loop.call_soon_threadsafe(events.register, "before-send.s3.GetObject", note)
    try:
        yield routes
    finally:
        system.loop.call_soon_threadsafe(events.unregister, "before-send.s3.GetObject", note)


def for_s3(system: Any, route: S3Route) -> Recipe | None:
    from fsspec.asyn import sync

    client = _botocore_client(system, route.bucket)
    config, verify = client.meta.config, system.client_kwargs.get("verify")
    if verify is None:
        verify = system.session.get_config_variable("ca_bundle") or os.getenv("REQUESTS_CA_BUNDLE")
    # obstore would trust a bundle of certificates beside the system's, and not in their place.
    has_bundle = verify not in (None, True, False) and route.endpoint.startswith("https:")
    if config.proxies is not None or config.proxies_config or config.client_cert or has_bundle:
        return None
    options = _client_options(config.connect_timeout, config.read_timeout)
    options["allow_invalid_certificates"] = verify is False
    credentials = None
    if route.region is not None:
        keys = sync(system.loop, client._request_signer._credentials.get_frozen_credentials)
        credentials = {"access_key_id": keys.access_key, "secret_access_key": keys.secret_key}
        credentials |= {"token": keys.token, "expires_at": None}
    settings = {
        "endpoint": route.endpoint,
        "aws_endpoint_url_s3": route.endpoint,  # or the variable of that name would win
        "virtual_hosted_style_request": True,  # so that it adds no bucket to the endpoint
        "region": route.region or "us-east-1",
        "skip_signature": credentials is None,
        "request_payer": route.requester_pays,
    }
    arguments = {"bucket": route.bucket, "config": settings, "client_options": options}
    renew = functools.partial(for_s3, system, route)
    return Recipe("S3Store", arguments, credentials, f"{route.bucket}/", "?", renew)


def _over_http(url: str, headers: Mapping[str, str]) -> dict[str, Any] | None:
    """aiohttp ignores the environment's proxies, and obstore would use them."""
    parts = urllib.parse.urlsplit(url)
    is_proxied = urllib.request.getproxies().keys() & {parts.scheme, "all"}
    if "@" in parts.netloc or (is_proxied and not urllib.request.proxy_bypass(parts.netloc)):
        return None
    options = _client_options(WEB_SECONDS, WEB_SECONDS) | {"default_headers": dict(headers)}
    return {"url": url, "client_options": options}


def for_web(system: Any, path: str) -> Recipe | None:
    origin = "{}://{}/".format(*urllib.parse.urlsplit(path))
    arguments = _over_http(origin, system.kwargs.get("headers") or {})
    if not arguments or system.storage_options.keys() - {"headers"}:
        return None
    renew = functools.partial(for_web, system, path)
    return Recipe("HTTPStore", arguments, None, origin, "%?#", renew)


def for_gcs(system: Any, path: str) -> Recipe | None:
    """Its XML interface serves an object under the names of its bucket and of itself."""
    bucket, headers = system.split_path(path)[0], dict[str, str]()
    system.credentials.apply(headers)
    arguments = _over_http(f"{system.url(path).partition('/download/')[0]}/{bucket}", headers)
    if not arguments or system.requester_pays or system.session_kwargs or system.version_aware:
        return None
    renew = functools.partial(for_gcs, system, path)
    return Recipe("HTTPStore", arguments, None, f"{bucket}/", "?#", renew)


def _azure_credentials(system: Any, signature: str) -> dict[str, Any] | None:
    """Those that the Azure client has settled on, or none of its own if it is anonymous."""
    from fsspec.asyn import sync

    credential = system.service_client.credential
    if credential is None:
        return {"sas_token": signature} if signature else {}
    if hasattr(credential, "account_key"):
        return {"access_key": credential.account_key}
    if hasattr(credential, "signature"):
        return {"sas_token": credential.signature.removeprefix("?")}
    if inspect.iscoroutinefunction(get_token := getattr(credential, "get_token", None)):
        return {"token": sync(system.loop, get_token, _AZURE_SCOPE).token}
    return None


def for_azure(system: Any, path: str) -> Recipe | None:
    service, container = system.service_client, system.split_path(path)[0]
    endpoint, _, signature = service.url.partition("?")
    credentials = _azure_credentials(system, signature)
    has_two = signature and service.credential is not None
    if credentials is None or has_two or system.version_aware or not service.account_name:
        return None
    settings = {
        "account_name": service.account_name,
        "endpoint": endpoint.rstrip("/"),
        "skip_signature": not credentials,
        "use_emulator": False,  # or the variable of that name would win
    }
    seconds = (
        system._timeout_kwargs.get(f"{n}_timeout", WEB_SECONDS) for n in ("connection", "read")
    )
    options = _client_options(*seconds)
    arguments = {"container_name": container, "config": settings, "client_options": options}
    credentials = credentials | {"expires_at": None} if credentials else None
    renew = functools.partial(for_azure, system, path)
    return Recipe("AzureStore", arguments, credentials, f"{container}/", "?", renew)

"""Where the object stores are, and the credentials to sign requests with."""

from __future__ import annotations

import os
import threading
from functools import cached_property
from typing import TYPE_CHECKING

from slicehouse import cloud_azure, cloud_google
from slicehouse.errors import OperationalError
from slicehouse.storage_options import StorageOptions, check_endpoint

if TYPE_CHECKING:
    from slicehouse.aws_chain import AwsChain
    from slicehouse.cloud_service import Service

DEFAULT_REGION = "us-east-1"

Keys = tuple[str, str, str | None]
"""An access key, its secret, and a session token."""


class AwsAccess:
    """Answers the core, from any thread, once it touches a cloud location that is not mounted.

    Storage options come first. botocore is imported only for what they leave open.
    """

    def __init__(self, options: StorageOptions) -> None:
        self._options = options
        self._lock = threading.Lock()

    def location(self, bucket: str) -> tuple[str | None, str]:
        """Return the custom endpoint, if there is one, and the bucket's region."""
        options = self._options
        if options.endpoint and (options.key or options.anonymous) and not options.profile:
            endpoint = check_endpoint("the S3 endpoint_url", options.endpoint, options.allow_http)
            return endpoint, named_region(options) or DEFAULT_REGION
        with self._lock:
            return self._chain.location(bucket)

    def credentials(self, role: str | None = None) -> Keys | None:
        """Return the current keys, or None for unsigned requests. `role` is an ARN or a chain of them."""
        options = self._options
        if options.anonymous:
            return None
        with self._lock:
            fixed = (options.key, options.secret, options.token) if options.key and options.secret else None
            own = fixed or self._chain.credentials()
            if own is None or role is None or role.lower() in ("default", "session"):
                return own
            return self._chain.roles.keys(role, own)

    def store_options(self, scheme: str) -> dict[str, str]:
        """Return object_store's settings for the scheme "gs" or "az"."""
        cloud = {"gs": cloud_google.store_options, "az": cloud_azure.store_options}
        return cloud[scheme](self._options)

    def glue(self, region: str | None, role: str | None) -> Service:
        """Return a Glue client that signs with the role's current keys."""
        keys = self.credentials(role)
        if keys is None:
            raise OperationalError("Glue needs AWS credentials, and this connection has none")
        with self._lock:
            return self._chain.glue(region, role, keys)

    @cached_property
    def _chain(self) -> AwsChain:
        from slicehouse.aws_chain import AwsChain

        return AwsChain(self._options)


def named_region(options: StorageOptions) -> str | None:
    return options.region or os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")

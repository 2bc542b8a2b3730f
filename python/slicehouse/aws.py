"""Where S3 is, and the credentials to sign requests with."""

from __future__ import annotations

import os
import threading
from typing import TYPE_CHECKING

from slicehouse.storage_options import StorageOptions, check_endpoint

if TYPE_CHECKING:
    from slicehouse.aws_chain import AwsChain

_DEFAULT_REGION = "us-east-1"


class AwsAccess:
    """Answers the core, from any thread, once it touches an `s3://` location that is not mounted.

    Storage options come first. botocore is imported only for what they leave open.
    """

    def __init__(self, options: StorageOptions) -> None:
        self._options = options
        self._chain: AwsChain | None = None
        # A botocore session is not safe to share between threads.
        self._lock = threading.Lock()

    def location(self, bucket: str) -> tuple[str | None, str]:
        """Return the custom endpoint, if there is one, and the bucket's region."""
        options = self._options
        region = options.region or os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
        if options.endpoint and (options.key or options.anonymous) and not options.profile:
            return options.endpoint.rstrip("/"), region or _DEFAULT_REGION
        with self._lock:
            chain = self._load_chain()
            region = region or chain.region() or _DEFAULT_REGION
            if endpoint := options.endpoint or chain.endpoint():
                check_endpoint(endpoint, options.allow_http)
                return endpoint.rstrip("/"), region
            # The core does not follow S3's redirects between regions, so ask where the bucket is.
            return None, options.region or chain.bucket_region(bucket, region)

    def credentials(self) -> tuple[str, str, str | None] | None:
        """Return the current key, secret and token, or None for unsigned requests."""
        options = self._options
        if options.anonymous:
            return None
        if options.key and options.secret:
            return options.key, options.secret, options.token
        with self._lock:
            return self._load_chain().credentials()

    def _load_chain(self) -> AwsChain:
        if self._chain is None:
            from slicehouse.aws_chain import AwsChain

            self._chain = AwsChain(self._options.profile)
        return self._chain

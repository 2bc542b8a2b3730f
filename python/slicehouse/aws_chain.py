"""AWS settings as the AWS command line finds them: variables, profiles, SSO, roles. Slow to import."""

import os
from contextlib import closing
from functools import cached_property
from typing import Any, NoReturn

import botocore.session
from botocore import UNSIGNED
from botocore.config import Config
from botocore.configprovider import ConfiguredEndpointProvider
from botocore.credentials import SharedCredentialProvider
from botocore.exceptions import BotoCoreError, ClientError

from slicehouse.aws import DEFAULT_REGION, Keys, named_region
from slicehouse.cloud_roles import Roles
from slicehouse.cloud_service import Service, reporting
from slicehouse.errors import OperationalError
from slicehouse.storage_options import StorageOptions, check_endpoint

_PROBE = Config(signature_version=UNSIGNED, connect_timeout=5, read_timeout=5, retries={"max_attempts": 0})
_STS = Config(connect_timeout=5, read_timeout=10, retries={"mode": "standard", "total_max_attempts": 2})
_GLUE = Config(connect_timeout=10, retries={"mode": "standard", "total_max_attempts": 5})


class AwsChain:
    """Not safe to share between threads, as a botocore session is not."""

    def __init__(self, options: StorageOptions) -> None:
        self._options = options
        self._session = botocore.session.Session(profile=options.profile)
        # A profile's own role is assumed by a client that botocore makes through this method.
        self._create_client, self._session.create_client = self._session.create_client, self._client
        self._places: dict[str, tuple[str | None, str]] = {}
        self._glue_clients: dict[tuple[str, str | None], tuple[Keys, Service]] = {}
        self.roles = Roles(lambda keys: self._signed_client("sts", self._region(), keys, _STS))

    def location(self, bucket: str) -> tuple[str | None, str]:
        guess = self._region()
        if endpoint := self._endpoint("s3"):
            return endpoint, guess
        # The core does not follow S3's redirects between regions, so ask where the bucket is.
        if bucket not in self._places and (region := self._bucket_region(bucket, guess)):
            self._places[bucket] = self._place(region)
        return self._places.get(bucket) or self._place(guess)

    def credentials(self) -> Keys | None:
        with reporting("get AWS credentials"):
            source = self._source
            if source is None:
                return None
            # Sign-in tools rewrite this file while we run, and botocore would read it only once.
            if source.method == SharedCredentialProvider.METHOD:
                file = self._session.get_config_variable("credentials_file")
                source = SharedCredentialProvider(file, self._profile).load() or source
            current = source.get_frozen_credentials()
        if not all(
            part.isprintable() for part in (current.access_key, current.secret_key, current.token or "")
        ):
            raise OperationalError(f"the AWS credentials from {source.method} hold a control character")
        return current.access_key, current.secret_key, current.token

    def glue(self, region: str | None, role: str | None, keys: Keys) -> Service:
        region = region or self._region()
        made = self._glue_clients.get((region, role))
        if made is None or made[0] != keys:
            with reporting("make a Glue client"):
                made = keys, Service(self._signed_client("glue", region, keys, _GLUE))
            self._glue_clients[region, role] = made
        return made[1]

    @cached_property
    def _source(self) -> Any:
        # Cached even when it is None: a search that finds nothing waits for the instance metadata service.
        return self._session.get_credentials()

    @cached_property
    def _profile(self) -> str:
        return self._session.get_config_variable("profile") or "default"

    def _region(self) -> str:
        with reporting("read the AWS configuration"):
            return (
                named_region(self._options) or self._session.get_config_variable("region") or DEFAULT_REGION
            )

    def _place(self, region: str) -> tuple[str | None, str]:
        # The core knows only the domain amazonaws.com.
        return (f"https://s3.{region}.amazonaws.com.cn" if region.startswith("cn-") else None), region

    def _bucket_region(self, bucket: str, guess: str) -> str | None:
        """Ask S3, which names the region even when it refuses the request."""
        with reporting("make an S3 client"):
            client = self._client("s3", region_name=guess, config=_PROBE)
        with closing(client):
            try:
                response = client.head_bucket(Bucket=bucket)
            except ClientError as refusal:
                response = refusal.response
            except BotoCoreError:
                # The read that follows meets the same trouble, and reports it with the location.
                return None
        region: str | None = response["ResponseMetadata"]["HTTPHeaders"].get("x-amz-bucket-region")
        return region

    def _endpoint(self, service: str) -> str | None:
        """Return the custom endpoint, if any. STS has one whenever S3 does."""
        if service == "s3":
            url = self._options.endpoint or self._configured_endpoint(service)
        else:
            url = self._configured_endpoint(service, its_own=True) or self._options.endpoint
            url = url or self._configured_endpoint("s3" if service == "sts" else service)
        return url and check_endpoint(f"the {service.upper()} endpoint_url", url, self._options.allow_http)

    def _configured_endpoint(self, service: str, its_own: bool = False) -> str | None:
        """With `its_own`, leave out an endpoint that is set for every service."""
        with reporting("read the AWS configuration"):
            if self._session.get_config_variable("ignore_configured_endpoint_urls"):
                return None
            profile, variables = dict(self._session.get_scoped_config()), dict(os.environ)
            if its_own:
                profile.pop("endpoint_url", None)
                variables.pop("AWS_ENDPOINT_URL", None)
            provider = ConfiguredEndpointProvider(self._session.full_config, profile, service, variables)
            endpoint: str | None = provider.provide()
        return endpoint

    def _signed_client(self, service: str, region: str, keys: Keys, config: Config) -> Any:
        names = ("aws_access_key_id", "aws_secret_access_key", "aws_session_token")
        return self._client(service, region_name=region, config=config, **dict(zip(names, keys, strict=True)))

    def _client(self, service_name: str, **arguments: Any) -> Any:
        if service_name not in ("sts", "glue"):
            return self._create_client(service_name, **arguments)
        endpoint = self._endpoint(service_name)
        client = self._create_client(service_name, **arguments | {"endpoint_url": endpoint})
        if (
            service_name == "sts"
            and endpoint
            and endpoint != (self._configured_endpoint("sts") or "").rstrip("/")
        ):
            client.meta.events.register("before-call.sts.AssumeRoleWithWebIdentity", _keep_identity_token)
        return client


def _keep_identity_token(**_: object) -> NoReturn:
    # Unlike a signature, the token would let the S3 server act as the user anywhere.
    raise OperationalError(
        "cannot get AWS credentials: S3 has a custom endpoint, so set AWS_ENDPOINT_URL_STS "
        "to say where the web identity token may be sent"
    )

"""AWS settings as the AWS command line finds them: variables, profiles, SSO, roles. Slow to import."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import botocore.session
from botocore import UNSIGNED
from botocore.config import Config
from botocore.configprovider import ConfiguredEndpointProvider
from botocore.exceptions import BotoCoreError, ClientError, CredentialRetrievalError

from slicehouse.errors import OperationalError

_PROBE = Config(signature_version=UNSIGNED, connect_timeout=5, read_timeout=5, retries={"max_attempts": 0})


class AwsChain:
    def __init__(self, profile: str | None) -> None:
        self._session = botocore.session.Session(profile=profile)

    def region(self) -> str | None:
        with _reporting("read the AWS configuration"):
            region: str | None = self._session.get_config_variable("region")
        return region

    def endpoint(self) -> str | None:
        with _reporting("read the AWS configuration"):
            if self._session.get_config_variable("ignore_configured_endpoint_urls"):
                return None
            provider = ConfiguredEndpointProvider(
                self._session.full_config, self._session.get_scoped_config(), client_name="s3"
            )
            endpoint: str | None = provider.provide()
        return endpoint

    def bucket_region(self, bucket: str, guess: str) -> str:
        """Ask S3, which names the region even when it refuses the request."""
        with _reporting("make an S3 client"):
            client = self._session.create_client("s3", region_name=guess, config=_PROBE)
        try:
            response = client.head_bucket(Bucket=bucket)
        except ClientError as refusal:
            response = refusal.response
        except BotoCoreError:
            # The read that follows meets the same trouble, and reports it with the location.
            return guess
        finally:
            client.close()
        return str(response["ResponseMetadata"]["HTTPHeaders"].get("x-amz-bucket-region", guess))

    def credentials(self) -> tuple[str, str, str | None] | None:
        with _reporting("get AWS credentials"):
            if self._source is None:
                return None
            current = self._source.get_frozen_credentials()
        return current.access_key, current.secret_key, current.token

    @cached_property
    def _source(self) -> Any:
        # Cached even when it is None: a search that finds nothing waits for the instance metadata service.
        return self._session.get_credentials()


@contextmanager
def _reporting(action: str) -> Iterator[None]:
    """Raise botocore's failures as ours, without any text that may quote a secret."""
    try:
        yield
    except CredentialRetrievalError as error:
        # Its message is whatever a credential process printed.
        raise OperationalError(f"cannot {action}: the {error.kwargs['provider']} provider failed") from None
    except (BotoCoreError, ClientError, OSError, RuntimeError) as error:
        raise OperationalError(f"cannot {action}: {error}") from None
    except (ValueError, KeyError) as error:
        raise OperationalError(f"cannot {action}: a value is malformed ({type(error).__name__})") from None

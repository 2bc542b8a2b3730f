"""Calls to AWS through botocore, whose failures become our errors without quoting a secret."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from botocore.exceptions import BotoCoreError, ClientError, CredentialRetrievalError, HTTPClientError
from botocore.parsers import ResponseParserError

from slicehouse.errors import OperationalError, ProgrammingError

_MISTAKES = (
    "AlreadyExistsException",
    "EntityNotFoundException",
    "InvalidInputException",
    "ValidationException",
)
# Other messages are left out: one about a signature quotes the request, with its session token.
_QUOTED = (*_MISTAKES, "AccessDenied", "AccessDeniedException", "ResourceNumberLimitExceededException")


class Service:
    """A botocore client. `action` completes "cannot ..." in an error."""

    def __init__(self, client: Any) -> None:
        self._client = client

    def call(self, action: str, operation: str, request: Mapping[str, Any], unless: str | None = None) -> Any:
        """Return the reply, or None if the service answers with the error code `unless`."""
        with reporting(action):
            try:
                return getattr(self._client, operation)(**request)
            except ClientError as refusal:
                if unless is not None and error_code(refusal) == unless:
                    return None
                raise

    def writable(self, shape: str, reply: Mapping[str, Any]) -> dict[str, Any]:
        """Keep the members of a reply that a request of this shape may send back."""
        members = self._client.meta.service_model.shape_for(shape).members
        return {name: value for name, value in reply.items() if name in members}


def error_code(refusal: ClientError) -> str:
    status = refusal.response.get("ResponseMetadata", {}).get("HTTPStatusCode")
    return str(refusal.response.get("Error", {}).get("Code") or status)


@contextmanager
def reporting(action: str) -> Iterator[None]:
    try:
        yield
    except ClientError as refusal:
        code, message = error_code(refusal), refusal.response.get("Error", {}).get("Message")
        reason = f"{refusal.operation_name} was answered with {code}"
        if code in _QUOTED and message:
            reason += f": {message}"
        raise (ProgrammingError if code in _MISTAKES else OperationalError)(
            f"cannot {action}: {reason}"
        ) from None
    except CredentialRetrievalError as error:
        # Its message is whatever a credential process printed.
        raise OperationalError(f"cannot {action}: the {error.kwargs['provider']} provider failed") from None
    except (HTTPClientError, ResponseParserError) as error:
        # These quote headers and bodies.
        raise OperationalError(f"cannot {action}: the request failed ({type(error).__name__})") from None
    except (BotoCoreError, OSError, RuntimeError) as error:
        raise OperationalError(f"cannot {action}: {error}") from None
    except (ValueError, KeyError) as error:
        raise OperationalError(f"cannot {action}: a value is malformed ({type(error).__name__})") from None

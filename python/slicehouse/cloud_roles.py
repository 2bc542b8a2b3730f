"""The roles that IAM_ROLE names, assumed through STS and renewed before they expire.

A role written for Redshift usually trusts only Redshift. So a role that the user cannot assume is
passed over, and the user's own identity signs: that grants nothing which the user did not have.
"""

import logging
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from botocore.exceptions import BotoCoreError, ClientError
from botocore.parsers import ResponseParserError

from slicehouse.aws import Keys
from slicehouse.cloud_service import error_code, reporting
from slicehouse.errors import OperationalError

# The core asks for credentials once a minute, so they must outlast that.
_MIN_SECONDS_LEFT = 120
_RENEW_SECONDS_AHEAD = 600
_RETRY_REFUSED_SECONDS = 900
_PASSING_FAULTS = ("Throttling", "ServiceUnavailable", "InternalFailure", "InternalError")

_log = logging.getLogger("slicehouse")


@dataclass(frozen=True, repr=False)
class _Lease:
    keys: Keys
    expires: float


class Roles:
    def __init__(self, sts_client: Callable[[Keys], Any]) -> None:
        self._sts_client = sts_client
        self._leases: dict[str, _Lease] = {}
        self._refused_until: dict[tuple[str, Keys], float] = {}

    def keys(self, chain: str, own: Keys) -> Keys:
        """Return the keys of the chain's last role, or `own` if the chain cannot be assumed."""
        lease = self._leases.get(chain)
        if lease is None:
            return self._first_keys(chain, own)
        if lease.expires - time.time() < _RENEW_SECONDS_AHEAD:
            # Once a role has worked, the identity does not change quietly.
            try:
                with reporting(f"renew the role {chain}"):
                    lease = self._leases[chain] = self._assume(chain, own)
            except OperationalError:
                if lease.expires - time.time() < _MIN_SECONDS_LEFT:
                    raise
        return lease.keys

    def _first_keys(self, chain: str, own: Keys) -> Keys:
        if time.time() < self._refused_until.get((chain, own), 0):
            return own
        with reporting(f"assume the role {chain}"):
            try:
                self._leases[chain] = self._assume(chain, own)
                return self._leases[chain].keys
            except ClientError as refusal:
                reason = error_code(refusal)
                if reason in _PASSING_FAULTS:
                    raise
            # STS is out of reach, or what answered is not STS.
            except (BotoCoreError, ResponseParserError, KeyError) as error:
                reason = type(error).__name__
        _log.info("cannot assume the role %s (%s); signing with the user's own identity", chain, reason)
        self._refused_until[chain, own] = time.time() + _RETRY_REFUSED_SECONDS
        return own

    def _assume(self, chain: str, keys: Keys) -> _Lease:
        for role in chain.split(","):
            with closing(self._sts_client(keys)) as sts:
                granted = sts.assume_role(RoleArn=role.strip(), RoleSessionName="slicehouse")["Credentials"]
            keys = granted["AccessKeyId"], granted["SecretAccessKey"], granted["SessionToken"]
        return _Lease(keys, granted["Expiration"].timestamp())

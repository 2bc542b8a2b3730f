"""A local folder and an S3 bucket behind one interface, so that a test runs on both."""

import functools
import uuid
from dataclasses import dataclass, field


class Folder:
    def __init__(self, path):
        self.path = path
        path.mkdir(parents=True)

    def url(self, key=""):
        return f"{self.path}/{key}"

    def write(self, key, content):
        target = self.path / key
        target.parent.mkdir(parents=True, exist_ok=True)
        # Replaced whole, as an object is.
        draft = self.path / ".draft"
        draft.write_bytes(content)
        draft.replace(target)
        return self.url(key)

    def delete(self, key):
        (self.path / key).unlink()


@dataclass(frozen=True)
class S3Server:
    endpoint: str
    access_key: str = "testing"
    secret_key: str = field(default="testing-secret", repr=False)

    def environment(self):
        return {
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_ACCESS_KEY_ID": self.access_key,
            "AWS_SECRET_ACCESS_KEY": self.secret_key,
            "AWS_REGION": "us-east-1",
            "AWS_DEFAULT_REGION": "us-east-1",
        }

    @functools.cached_property
    def client(self):
        import boto3

        return boto3.Session(self.access_key, self.secret_key, region_name="us-east-1").client(
            "s3", endpoint_url=self.endpoint
        )


class Bucket:
    def __init__(self, server):
        self.server = server
        self.name = f"slicehouse-{uuid.uuid4().hex[:12]}"
        self.keys = set()
        server.client.create_bucket(Bucket=self.name)

    def url(self, key=""):
        return f"s3://{self.name}/{key}"

    def write(self, key, content):
        self.server.client.put_object(Bucket=self.name, Key=key, Body=content)
        self.keys.add(key)
        return self.url(key)

    def delete(self, key):
        self.server.client.delete_object(Bucket=self.name, Key=key)
        self.keys.remove(key)

    def destroy(self):
        for key in list(self.keys):
            self.delete(key)
        self.server.client.delete_bucket(Bucket=self.name)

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

    def read(self, key):
        return (self.path / key).read_bytes()

    def keys(self, prefix=""):
        """Every file whose key starts with the prefix, hidden ones too, in order."""
        found = (file.relative_to(self.path).as_posix() for file in self.path.rglob("*") if file.is_file())
        return sorted(key for key in found if key.startswith(prefix))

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

    def storage_options(self):
        return {"endpoint_url": self.endpoint, "key": self.access_key, "secret": self.secret_key}

    @functools.cached_property
    def client(self):
        return self.service("s3")

    def service(self, name, region="us-east-1"):
        import boto3

        session = boto3.Session(self.access_key, self.secret_key, region_name=region)
        return session.client(name, endpoint_url=self.endpoint)


class Bucket:
    def __init__(self, server):
        self.server = server
        self.name = f"slicehouse-{uuid.uuid4().hex[:12]}"
        server.client.create_bucket(Bucket=self.name)

    def url(self, key=""):
        return f"s3://{self.name}/{key}"

    def write(self, key, content):
        self.server.client.put_object(Bucket=self.name, Key=key, Body=content)
        return self.url(key)

    def read(self, key):
        return self.server.client.get_object(Bucket=self.name, Key=key)["Body"].read()

    def keys(self, prefix=""):
        """Every object whose key starts with the prefix, hidden ones too, in order."""
        pages = self.server.client.get_paginator("list_objects_v2").paginate(Bucket=self.name, Prefix=prefix)
        return sorted(entry["Key"] for page in pages for entry in page.get("Contents", []))

    def delete(self, key):
        self.server.client.delete_object(Bucket=self.name, Key=key)

    def destroy(self):
        # On MinIO, an object hides the folder of the same name until it is gone.
        while keys := self.keys():
            for key in keys:
                self.delete(key)
        self.server.client.delete_bucket(Bucket=self.name)

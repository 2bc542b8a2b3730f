"""Answers as S3, Google Cloud Storage or Azure Blob Storage would, from a folder. It checks no signature.

Each subfolder is a bucket. Google's XML API is S3's, and Azure differs only in its listings.
"""

import os
import time
from email.utils import formatdate
from pathlib import Path
from xml.sax.saxutils import escape

from .loopback import FileSlice, Response, s3_error


class FolderCloud:
    def __init__(self, root, page_size=1000):
        self._root = os.fspath(root)
        self._page_size = page_size

    def __call__(self, request):
        bucket, _, key = request.path[1:].partition("/")
        folder = f"{self._root}/{bucket}"
        if ".." in request.path.split("/"):
            return s3_error(400, "InvalidURI")
        if request.is_listing:
            return self._list(folder, request.query)
        file = f"{folder}/{key}"
        if request.method == "PUT":
            Path(file).parent.mkdir(parents=True, exist_ok=True)
            Path(file).write_bytes(request.body)
            return Response(200, headers={"ETag": _etag(os.stat(file))})
        if request.method not in ("GET", "HEAD", "DELETE"):
            return s3_error(405, "MethodNotAllowed")
        if not os.path.isfile(file):
            return s3_error(404, "NoSuchKey")
        if request.method == "DELETE":
            os.remove(file)
            return Response(204)
        return _read(file, request.headers)

    def _list(self, folder, query):
        if not os.path.isdir(folder):
            return s3_error(404, "NoSuchBucket")
        prefix = query.get("prefix", "")
        after = query.get("continuation-token") or query.get("marker") or query.get("start-after", "")
        names = sorted(name for name in _names(folder, prefix, "delimiter" in query) if name > after)
        page = names[: min(self._page_size, int(query.get("max-keys", self._page_size)))]
        token = escape(page[-1]) if len(page) < len(names) else ""
        files = [(escape(name), os.stat(f"{folder}/{name}")) for name in page if not name.endswith("/")]
        folders = [escape(name) for name in page if name.endswith("/")]
        render = _s3_listing if "list-type" in query else _azure_listing
        return Response(200, render(files, folders, token).encode())


def _names(folder, prefix, only_children):
    parent = prefix[: prefix.rfind("/") + 1]
    if not os.path.isdir(f"{folder}/{parent}"):
        return
    for entry in list(os.scandir(f"{folder}/{parent}")):
        name = parent + entry.name
        if not name.startswith(prefix):
            continue
        if not entry.is_dir():
            yield name
        elif only_children:
            yield f"{name}/"
        else:
            yield from _names(folder, f"{name}/", False)


def _read(file, headers):
    status = os.stat(file)
    size, etag = status.st_size, _etag(status)
    if headers.get("if-match", etag).strip('"') != etag.strip('"'):
        return s3_error(412, "PreconditionFailed")
    known = {"ETag": etag, "Last-Modified": formatdate(status.st_mtime, usegmt=True)}
    if "range" not in headers:
        return Response(200, FileSlice(file, 0, size), known)
    first, last = headers["range"].removeprefix("bytes=").split("-")
    start = int(first) if first else max(size - int(last), 0)
    end = min(int(last) + 1, size) if first and last else size
    if start >= end:
        return s3_error(416, "InvalidRange")
    return Response(
        206, FileSlice(file, start, end - start), known | {"Content-Range": f"bytes {start}-{end - 1}/{size}"}
    )


def _etag(status):
    return f'"{status.st_ino:x}-{status.st_mtime_ns:x}-{status.st_size:x}"'


def _s3_listing(files, folders, token):
    entries = [
        f"<Contents><Key>{name}</Key><Size>{status.st_size}</Size><ETag>{_etag(status)}</ETag><LastModified>"
        f"{time.strftime('%Y-%m-%dT%H:%M:%SZ', time.gmtime(status.st_mtime))}</LastModified></Contents>"
        for name, status in files
    ]
    entries += [f"<CommonPrefixes><Prefix>{name}</Prefix></CommonPrefixes>" for name in folders]
    more = token and f"<IsTruncated>true</IsTruncated><NextContinuationToken>{token}</NextContinuationToken>"
    return f"<ListBucketResult>{''.join(entries)}{more}</ListBucketResult>"


def _azure_listing(files, folders, token):
    entries = [
        f"<Blob><Name>{name}</Name><Properties><Content-Length>{status.st_size}</Content-Length>"
        f"<Last-Modified>{formatdate(status.st_mtime, usegmt=True)}</Last-Modified>"
        f"<Etag>{_etag(status)[1:-1]}</Etag><Content-Type>binary</Content-Type></Properties></Blob>"
        for name, status in files
    ]
    entries += [f"<BlobPrefix><Name>{name}</Name></BlobPrefix>" for name in folders]
    more = token and f"<NextMarker>{token}</NextMarker>"
    return f"<EnumerationResults><Blobs>{''.join(entries)}</Blobs>{more}</EnumerationResults>"

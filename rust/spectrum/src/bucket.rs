//! Requests to a bucket, made for one statement.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use columnar::{Error, Result, error};
use object_store::list::PaginatedListOptions;
use object_store::path::Path;
use object_store::{GetOptions, ObjectMeta, ObjectStoreExt};

use crate::Journal;
use crate::cloud::{REQUEST, RETRIES, Store};

#[derive(Clone)]
pub(crate) struct Bucket {
    /// Such as `s3://name`.
    pub root: Arc<str>,
    pub store: Arc<dyn Store>,
    pub journal: Arc<Journal>,
}

/// object_store retries requests, but not every reply that breaks off.
fn was_cut(cause: &object_store::Error) -> bool {
    let text = cause.to_string();
    !text.contains("status code") && !text.contains("retries") && text.contains("body")
}

impl Bucket {
    pub fn url(&self, key: &str) -> String {
        format!("{}/{key}", self.root)
    }

    pub fn path(&self, key: &str) -> Result<Path> {
        Path::parse(key).map_err(|cause| error!(Programming, "invalid location {}: {cause}", self.url(key)))
    }

    /// Counts a request, and words its failure. `action` is such as "read".
    pub async fn send<T>(
        &self,
        action: &str,
        key: &str,
        request: impl Future<Output = object_store::Result<T>>,
    ) -> Result<T> {
        REQUEST
            .scope((self.journal.clone(), false.into()), request)
            .await
            .map_err(|cause| self.failure(action, key, &cause))
    }

    async fn read<T, F: Future<Output = object_store::Result<T>>>(
        &self,
        key: &str,
        request: impl Fn() -> F,
    ) -> Result<T> {
        let patient = async {
            for _ in 0..RETRIES {
                match request().await {
                    Err(cause) if was_cut(&cause) => {}
                    outcome => return outcome,
                }
            }
            request().await
        };
        self.send("read", key, patient).await
    }

    /// The objects whose keys start with a prefix.
    pub async fn list(&self, prefix: &str) -> Result<Vec<ObjectMeta>> {
        let (mut objects, mut page_token) = (Vec::new(), None);
        loop {
            let options = PaginatedListOptions { page_token, ..PaginatedListOptions::default() };
            let wanted = Some(prefix).filter(|prefix| !prefix.is_empty());
            let page = self.read(prefix, || self.store.list_paginated(wanted, options.clone())).await?;
            objects.extend(page.result.objects);
            page_token = page.page_token;
            if page_token.is_none() {
                return Ok(objects);
            }
        }
    }

    pub async fn head(&self, key: &str) -> Result<Option<ObjectMeta>> {
        let path = self.path(key)?;
        let found = async {
            match self.store.head(&path).await {
                Err(object_store::Error::NotFound { .. }) => Ok(None),
                outcome => outcome.map(Some),
            }
        };
        self.send("read", key, found).await
    }

    pub async fn remove(&self, key: &str) -> Result<()> {
        self.send("remove", key, self.store.delete(&self.path(key)?)).await
    }

    /// Fails if the object is no longer the one that was listed.
    pub async fn get(self, object: Arc<ObjectMeta>, range: Range<u64>) -> Result<Bytes> {
        let options = GetOptions { if_match: object.e_tag.clone(), range: Some(range.into()), ..GetOptions::default() };
        let request = || async { self.store.get_opts(&object.location, options.clone()).await?.bytes().await };
        self.read(object.location.as_ref(), request).await
    }

    /// A server's reply may echo the key and the token, so only its error code is passed on.
    fn failure(&self, action: &str, key: &str, cause: &object_store::Error) -> Error {
        use object_store::Error::*;
        let text = cause.to_string();
        let code = text.split_once("<Code>").and_then(|(_, rest)| rest.split_once('<')).map(|(code, _)| code);
        let status = text.split_once("status code: ").and_then(|(_, rest)| rest.split(':').next());
        let reason = match (cause, code) {
            (_, Some("NoSuchBucket")) => {
                format!("the bucket \"{}\" does not exist", self.root.split("://").last().unwrap_or_default())
            }
            (NotFound { .. }, _) => "it does not exist".into(),
            _ if matches!(cause, Precondition { .. }) || status.is_some_and(|status| status.starts_with("412")) => {
                "it changed while it was being read; run the statement again".into()
            }
            _ if matches!(cause, PermissionDenied { .. } | Unauthenticated { .. })
                || status.is_some_and(|status| status.starts_with("403")) =>
            {
                format!("access denied ({}); check the credentials", code.unwrap_or("403 Forbidden"))
            }
            _ if let Some(status) = status => format!("the server answered {status} {}", code.unwrap_or_default()),
            _ => {
                let root = std::iter::successors(Some(cause as &dyn std::error::Error), |cause| cause.source()).last();
                format!(
                    "the request failed: {}",
                    root.map(ToString::to_string).unwrap_or_default().split('<').next().unwrap_or_default()
                )
            }
        };
        error!(Operational, "cannot {action} {}: {reason}", self.url(key))
    }
}

//! S3 through object_store, on a small runtime of its own so that fetching overlaps decoding.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use columnar::{Error, Result, error};
use futures::TryStreamExt;
use object_store::aws::{AmazonS3, AmazonS3Builder, AwsCredential};
use object_store::path::Path;
use object_store::{CredentialProvider, GetOptions, ObjectMeta, ObjectStore, ObjectStoreExt, RetryConfig};
use parking_lot::Mutex;
use tokio::runtime::{Builder, Handle, Runtime};

const CREDENTIALS_REFRESH: Duration = Duration::from_secs(60);

/// Has no `Debug`, so that it cannot be logged.
#[derive(Clone)]
pub struct Credentials {
    pub key: String,
    pub secret: String,
    pub token: Option<String>,
}

/// Finds endpoints and credentials as the AWS command line does.
pub trait AwsAccess: Send + Sync {
    /// A custom endpoint, if any, and the bucket's region.
    fn location(&self, bucket: &str) -> Result<(Option<String>, String)>;

    /// `None` asks for unsigned requests.
    fn credentials(&self) -> Result<Option<Credentials>>;
}

pub(crate) fn runtime() -> Handle {
    // One per process: threads do not survive a fork.
    static RUNTIME: Mutex<Option<(u32, &Runtime)>> = Mutex::new(None);
    let mut started = RUNTIME.lock();
    started.take_if(|(process, _)| *process != std::process::id());
    let start = || {
        let runtime = Builder::new_multi_thread().worker_threads(2).thread_name("spectrum-io").enable_all().build();
        (std::process::id(), &*Box::leak(Box::new(runtime.expect("threads can be started"))))
    };
    started.get_or_insert_with(start).1.handle().clone()
}

/// Waits for I/O from any thread, even one inside another runtime.
pub(crate) fn wait<T: Send + 'static>(job: impl Future<Output = Result<T>> + Send + 'static) -> Result<T> {
    let (sender, receiver) = std::sync::mpsc::channel();
    runtime().spawn(async move { sender.send(job.await) });
    receiver.recv().map_err(|_| error!(Internal, "a request to S3 was abandoned"))?
}

struct Refreshing {
    access: Arc<dyn AwsAccess>,
    current: Mutex<(Instant, Arc<AwsCredential>)>,
}

fn signing(credentials: Credentials) -> (Instant, Arc<AwsCredential>) {
    (
        Instant::now(),
        Arc::new(AwsCredential { key_id: credentials.key, secret_key: credentials.secret, token: credentials.token }),
    )
}

impl fmt::Debug for Refreshing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("credentials")
    }
}

#[async_trait::async_trait]
impl CredentialProvider for Refreshing {
    type Credential = AwsCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<AwsCredential>> {
        let mut current = self.current.lock();
        if current.0.elapsed() > CREDENTIALS_REFRESH {
            let fresh = self
                .access
                .credentials()
                .map_err(|cause| object_store::Error::Generic { store: "S3", source: cause.into() })?;
            *current = fresh.map_or_else(|| current.clone(), signing);
        }
        Ok(current.1.clone())
    }
}

#[derive(Debug)]
pub(crate) struct Bucket {
    name: String,
    store: AmazonS3,
}

impl Bucket {
    /// `explicit` credentials come from a statement, and win over those of the connection.
    pub fn open(
        name: &str,
        access: &Arc<dyn AwsAccess>,
        explicit: Option<&Credentials>,
        region: Option<&str>,
    ) -> Result<Self> {
        let (endpoint, found_region) = access.location(name)?;
        let retry = RetryConfig { max_retries: 5, retry_timeout: Duration::from_secs(60), ..RetryConfig::default() };
        let mut builder = AmazonS3Builder::new()
            .with_bucket_name(name)
            .with_region(region.unwrap_or(&found_region))
            .with_retry(retry);
        if let Some(endpoint) = endpoint {
            builder =
                builder.with_allow_http(endpoint.starts_with("http://")).with_endpoint(endpoint.trim_end_matches('/'));
        }
        // Left without a provider, object_store would ask the EC2 metadata address.
        let fixed = |credentials| {
            Arc::new(object_store::StaticCredentialProvider::new(
                Arc::into_inner(signing(credentials).1).expect("it was just made"),
            ))
        };
        builder = match explicit {
            Some(credentials) => builder.with_credentials(fixed(credentials.clone())),
            None => match access.credentials()? {
                Some(first) => builder
                    .with_credentials(Arc::new(Refreshing { access: access.clone(), current: signing(first).into() })),
                None => builder.with_skip_signature(true).with_credentials(fixed(Credentials {
                    key: String::new(),
                    secret: String::new(),
                    token: None,
                })),
            },
        };
        let store = builder.build().map_err(|cause| error!(Operational, "cannot reach s3://{name}: {cause}"))?;
        Ok(Self { name: name.into(), store })
    }

    pub fn url(&self, key: &str) -> String {
        format!("s3://{}/{key}", self.name)
    }

    fn path(&self, key: &str) -> Result<Path> {
        Path::parse(key).map_err(|cause| error!(Programming, "invalid location {}: {cause}", self.url(key)))
    }

    /// The objects under a folder.
    pub fn list(self: &Arc<Self>, folder: &str) -> Result<Vec<ObjectMeta>> {
        let (bucket, path) = (self.clone(), self.path(folder)?);
        wait(async move {
            bucket.store.list(Some(&path)).try_collect().await.map_err(|cause| bucket.failure(&path, &cause))
        })
    }

    /// The objects and folders directly in a folder.
    pub fn list_children(self: &Arc<Self>, folder: &str) -> Result<(Vec<ObjectMeta>, Vec<Path>)> {
        let (bucket, path) = (self.clone(), self.path(folder)?);
        let listed = wait(async move {
            bucket.store.list_with_delimiter(Some(&path)).await.map_err(|cause| bucket.failure(&path, &cause))
        })?;
        Ok((listed.objects, listed.common_prefixes))
    }

    pub fn head(self: &Arc<Self>, key: &str) -> Result<Option<ObjectMeta>> {
        let (bucket, path) = (self.clone(), self.path(key)?);
        wait(async move {
            match bucket.store.head(&path).await {
                Err(object_store::Error::NotFound { .. }) => Ok(None),
                outcome => outcome.map(Some).map_err(|cause| bucket.failure(&path, &cause)),
            }
        })
    }

    /// Fails if the object is no longer the one that was listed.
    pub async fn get(self: Arc<Self>, object: Arc<ObjectMeta>, range: Range<u64>) -> Result<Bytes> {
        let options = GetOptions { if_match: object.e_tag.clone(), range: Some(range.into()), ..GetOptions::default() };
        let bytes = async { self.store.get_opts(&object.location, options).await?.bytes().await };
        bytes.await.map_err(|cause| self.failure(&object.location, &cause))
    }

    /// A server's reply may echo the key and the token, so only its error code is passed on.
    fn failure(&self, path: &Path, cause: &object_store::Error) -> Error {
        use object_store::Error::*;
        let text = cause.to_string();
        let code = text.split_once("<Code>").and_then(|(_, rest)| rest.split_once('<')).map(|(code, _)| code);
        let status = text.split_once("status code: ").and_then(|(_, rest)| rest.split(':').next());
        let reason = match (cause, code) {
            (_, Some("NoSuchBucket")) => format!("the bucket \"{}\" does not exist", self.name),
            (NotFound { .. }, _) => "it does not exist".into(),
            (Precondition { .. }, _) => "it changed while it was being read; run the statement again".into(),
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
        error!(Operational, "cannot read {}: {reason}", self.url(path.as_ref()))
    }
}

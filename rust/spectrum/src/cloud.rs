//! Opens a bucket of S3, Google Cloud Storage or Azure, with the right credentials and with its requests counted.

use std::cell::Cell;
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use columnar::{Result, error};
use object_store::aws::{AmazonS3Builder, AwsCredential};
use object_store::azure::MicrosoftAzureBuilder;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpRequest, HttpResponse, HttpService, ReqwestConnector,
};
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::list::PaginatedListStore;
use object_store::{BackoffConfig, ClientOptions, CredentialProvider, ObjectStore, RetryConfig};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::Journal;

const CREDENTIALS_REFRESH: Duration = Duration::from_secs(60);
pub(crate) const RETRIES: usize = 8;

/// Has no `Debug`, so that it cannot be logged.
#[derive(Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Credentials {
    pub key: String,
    pub secret: String,
    pub token: Option<String>,
}

/// What a statement or an external schema says about reaching S3. It wins over the connection's settings.
#[derive(Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Access {
    pub credentials: Option<Credentials>,
    pub role: Option<String>,
    pub region: Option<String>,
    /// The KMS key that S3 is to encrypt new objects with.
    pub kms_key: Option<String>,
}

/// Finds endpoints and credentials as each cloud's command line does.
pub trait CloudAccess: Send + Sync {
    /// A custom S3 endpoint, if any, and the bucket's region.
    fn location(&self, bucket: &str) -> Result<(Option<String>, String)>;

    /// `None` asks for unsigned requests.
    fn credentials(&self, role: Option<&str>) -> Result<Option<Credentials>>;

    /// object_store's settings for `gs` or `az`.
    fn store_options(&self, scheme: &str) -> Result<Vec<(String, String)>>;
}

pub(crate) trait Store: ObjectStore + PaginatedListStore {}

impl<T: ObjectStore + PaginatedListStore> Store for T {}

tokio::task_local! {
    /// The journal of the statement that a request is for, and whether the request has been sent before.
pub(crate) static REQUEST: (Arc<Journal>, Cell<bool>);
}

#[derive(Debug)]
struct Counting<T>(T);

impl HttpConnector for Counting<ReqwestConnector> {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(Counting(self.0.connect(options)?)))
    }
}

#[async_trait::async_trait]
impl HttpService for Counting<HttpClient> {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let _ = REQUEST.try_with(|(journal, was_sent)| {
            journal.requests.add(1);
            journal.retries.add(was_sent.replace(true).into());
        });
        self.0.execute(request).await
    }
}

struct Signer {
    /// Where fresh credentials come from, and for which role.
    source: Option<(Arc<dyn CloudAccess>, Option<String>)>,
    current: Mutex<(Instant, Credentials)>,
}

impl fmt::Debug for Signer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("credentials")
    }
}

#[async_trait::async_trait]
impl CredentialProvider for Signer {
    type Credential = AwsCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<AwsCredential>> {
        let mut current = self.current.lock();
        if let Some((cloud, role)) = self.source.as_ref().filter(|_| current.0.elapsed() > CREDENTIALS_REFRESH) {
            let fresh = cloud.credentials(role.as_deref());
            let fresh = fresh.map_err(|cause| object_store::Error::Generic { store: "S3", source: cause.into() })?;
            *current = (Instant::now(), fresh.unwrap_or_else(|| current.1.clone()));
        }
        let Credentials { key, secret, token } = current.1.clone();
        Ok(Arc::new(AwsCredential { key_id: key, secret_key: secret, token }))
    }
}

pub(crate) fn open(scheme: &str, name: &str, cloud: &Arc<dyn CloudAccess>, access: &Access) -> Result<Arc<dyn Store>> {
    let backoff =
        BackoffConfig { init_backoff: Duration::from_millis(25), max_backoff: Duration::from_secs(5), base: 2.0 };
    let retry = RetryConfig { max_retries: RETRIES, retry_timeout: Duration::from_secs(120), backoff };
    let failed = |cause: object_store::Error| error!(Operational, "cannot reach {scheme}://{name}: {cause}");
    macro_rules! finish {
        ($builder:expr) => {
            Arc::new(
                $builder
                    .with_retry(retry)
                    .with_http_connector(Counting(ReqwestConnector::default()))
                    .build()
                    .map_err(failed)?,
            )
        };
    }
    macro_rules! configured {
        ($builder:expr) => {{
            let mut options = cloud.store_options(scheme)?.into_iter();
            finish!(
                options
                    .try_fold($builder, |builder, (key, value)| Ok(builder.with_config(key.parse()?, value)))
                    .map_err(failed)?
            )
        }};
    }
    Ok(match scheme {
        "gs" => configured!(GoogleCloudStorageBuilder::new().with_bucket_name(name)),
        "az" => configured!(MicrosoftAzureBuilder::new().with_container_name(name)),
        _ => finish!(amazon(name, cloud, access)?),
    })
}

fn amazon(name: &str, cloud: &Arc<dyn CloudAccess>, access: &Access) -> Result<AmazonS3Builder> {
    let (endpoint, region) = cloud.location(name)?;
    let mut builder =
        AmazonS3Builder::new().with_bucket_name(name).with_region(access.region.clone().unwrap_or(region));
    if let Some(endpoint) = endpoint {
        builder =
            builder.with_allow_http(endpoint.starts_with("http://")).with_endpoint(endpoint.trim_end_matches('/'));
    }
    if let Some(key) = &access.kms_key {
        builder = builder.with_sse_kms_encryption(key);
    }
    let (first, source) = match &access.credentials {
        Some(given) => (Some(given.clone()), None),
        None => (cloud.credentials(access.role.as_deref())?, Some((cloud.clone(), access.role.clone()))),
    };
    // Left without a provider, object_store would ask the EC2 metadata address.
    let builder = builder.with_skip_signature(first.is_none());
    Ok(builder
        .with_credentials(Arc::new(Signer { source, current: (Instant::now(), first.unwrap_or_default()).into() })))
}

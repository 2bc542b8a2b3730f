//! Fuzz targets for the parsers of this project. `make fuzz` runs them, and `SLICEHOUSE_FUZZ_TARGET` chooses one.
//!
//! An error is a right answer to bad input. A panic, a hang or a huge allocation is not.

#![no_main]

use std::sync::{Arc, LazyLock};

use columnar::{ErrorKind, Field, Result, SqlType, Value, Workers, bail};
use storage::{Contents, Distribution, Encoding, HotTable, Part, Segment, SegmentStore, StoredColumn, TableLayout};
use tempfile::TempDir;
use warehouse::{Arguments, CloudAccess, Credentials, Options, Session};

const COLUMNS: &str = "id int, bin smallint, qty bigint, price decimal(9,2), total decimal(26,6), ratio double precision, \
                       weight real, ok boolean, item varchar(40), seen timestamp";
const HIVE: &str = "row format serde 'org.apache.hadoop.hive.serde2";

struct NoCloud;

impl CloudAccess for NoCloud {
    fn location(&self, _: &str) -> Result<(Option<String>, String)> {
        bail!(NotSupported, "no cloud")
    }

    fn credentials(&self, _: Option<&str>) -> Result<Option<Credentials>> {
        bail!(NotSupported, "no cloud")
    }

    fn store_options(&self, _: &str) -> Result<Vec<(String, String)>> {
        bail!(NotSupported, "no cloud")
    }
}

static FOLDER: LazyLock<TempDir> = LazyLock::new(|| TempDir::new().expect("a temporary folder"));

/// It reaches no bucket, and no files but those in the temporary folder.
static SESSION: LazyLock<Session> = LazyLock::new(|| {
    let (path, nodes, slices_per_node, read_only, durable, glue, cluster, backend) = Default::default();
    let (mounts, folders) = (vec![("s3://in".into(), FOLDER.path().into())], Some(Vec::new()));
    let (threads, memory_limit, cloud) = (Some(1), Some(200 << 20), Arc::new(NoCloud));
    let options = Options {
        path,
        nodes,
        slices_per_node,
        threads,
        memory_limit,
        read_only,
        durable,
        mounts,
        cloud,
        glue,
        cluster,
        folders,
        backend,
    };
    let tables = [
        ("text", "row format delimited fields terminated by ',' escaped by '\\\\' stored as textfile".into()),
        ("csv", format!("{HIVE}.OpenCSVSerde' stored as textfile")),
        ("json", "row format serde 'org.openx.data.jsonserde.JsonSerDe' stored as textfile".into()),
        ("sequence", "stored as sequencefile".into()),
        ("rc_text", format!("{HIVE}.columnar.ColumnarSerDe' stored as rcfile")),
        ("rc_binary", format!("{HIVE}.columnar.LazyBinaryColumnarSerDe' stored as rcfile")),
    ];
    let create = |(name, format): (&str, String)| {
        format!("create external table lake.{name} ({COLUMNS}) {format} location 's3://in/data';")
    };
    let setup = format!(
        "set enable_result_cache_for_session to off; set statement_timeout to 200;
         create external schema lake from data catalog database 'lake' iam_role default create external database if not exists;
         {} create table t ({COLUMNS}); insert into t values (1, 2, 3, 4.5, 6, 7, 8, true, 'a', '2020-01-02'), (default, 0, 0, 0, 0, 0, 0, null, '', null)",
        tables.map(create).concat()
    );
    let session = Session::open(options).expect("a temporary warehouse");
    session.execute(&setup, Arguments::None, None).expect("the setup is valid");
    session
});

fn run(sql: &str) {
    if let Err(cause) = SESSION.execute(sql, Arguments::None, None) {
        assert_ne!(cause.kind(), ErrorKind::Internal, "{cause}");
    }
}

fn read(bytes: &[u8], sources: &[&str]) {
    let (file, draft) = (FOLDER.path().join("data"), FOLDER.path().join("draft"));
    std::fs::write(&draft, bytes).and_then(|()| std::fs::rename(draft, file)).expect("the file can be written");
    sources.iter().for_each(|source| run(&format!("select * from {source}")));
}

fn statement(bytes: &[u8]) {
    let sql = String::from_utf8_lossy(bytes);
    // Nothing may outlast the rollback.
    if warehouse::split_script(&sql).is_ok_and(|(_, is_managed)| !is_managed)
        && !sql.to_lowercase().contains("truncate")
    {
        ["begin", &sql, "rollback"].into_iter().for_each(run);
    }
}

/// The first two bytes give the number of rows. Checksums are not verified in this build.
fn segment(bytes: &[u8]) {
    let Some((&rows, bytes)) = bytes.split_first_chunk() else { return };
    let store = SegmentStore { folder: FOLDER.path().into(), durable: false };
    let segment =
        Segment::stored(&store, "fuzzed".into(), 0, u16::from_le_bytes(rows).into(), bytes.len(), Some(bytes.into()));
    let types = [SqlType::BigInt, SqlType::Decimal(30, 2), SqlType::Double, SqlType::TEXT];
    let column =
        |(ty, id)| StoredColumn { id, field: Field::new("", ty), encoding: Encoding::Auto, missing: Value::Null };
    let (columns, distribution) = (types.into_iter().zip(0..).map(column).collect(), Distribution::All);
    let layout =
        TableLayout { id: 0, name: "t".into(), columns, distribution, sort_key: Default::default(), slices: 1 };
    let parts = vec![Part { segment: Arc::new(segment), deleted: None, sorted: false }];
    let table = HotTable::new(Arc::new(layout), Contents { parts, ..Contents::default() });
    (0..types.len()).for_each(|column| drop(table.analyze(&[column], Workers::ONE)));
}

/// Libraries panic on some damaged files, which the readers turn into errors. Only a panic of ours ends the run.
fn let_libraries_panic() {
    let abort = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        if panic.location().is_none_or(|place| place.file().starts_with("rust/")) {
            abort(panic);
        }
    }));
}

libfuzzer_sys::fuzz_target!(init: let_libraries_panic(), |bytes: &[u8]| {
    static TARGET: LazyLock<String> = LazyLock::new(|| std::env::var("SLICEHOUSE_FUZZ_TARGET").unwrap_or_default());
    match TARGET.as_str() {
        "statements" => statement(bytes),
        "segments" => segment(bytes),
        "text" => read(bytes, &["lake.text", "lake.csv", "lake.json", "'s3://in/data'(format => 'csv')"]),
        "rcfile" => read(bytes, &["lake.rc_text", "lake.rc_binary"]),
        "sequencefile" => read(bytes, &["lake.sequence"]),
        "parquet" => read(bytes, &["'s3://in/data'(format => 'parquet')"]),
        other => panic!("there is no target \"{other}\""),
    }
});

"""Assertions on answers and errors."""

import contextlib
import math

import pyarrow as pa
import pytest

import slicehouse


def rows(con, sql, *parameters):
    return con.sql(sql, *parameters).fetchall()


def scalar(con, sql, *parameters):
    [(value,)] = rows(con, sql, *parameters)
    return value


@contextlib.contextmanager
def fails(*words, kind=slicehouse.Error):
    """Expect a deliberate error, not a panic or a missing feature, whose message has all the words."""
    with pytest.raises(kind) as caught:
        yield caught
    error = caught.value
    assert not isinstance(error, slicehouse.InternalError | slicehouse.NotSupportedError), repr(error)
    for word in words:
        assert word.lower() in str(error).lower()


def assert_same(got, want, ordered=False):
    problem = difference(got, want, ordered)
    assert problem is None, problem


def difference(got, want, ordered=False):
    """Say how two Arrow tables differ in their values, or None. Names and type widths do not count."""
    if got.num_columns != want.num_columns:
        return f"got {got.num_columns} columns, expected {want.num_columns}"
    if got.num_rows == want.num_rows and _identical(got, want, ordered):
        return None
    got_rows, want_rows = _python_rows(got, ordered), _python_rows(want, ordered)
    counts = f"got {got.num_rows} rows, expected {want.num_rows}"
    for index, (left, right) in enumerate(zip(got_rows, want_rows, strict=False)):
        if not all(map(_close, left, right)):
            return f"{counts}; row {index} is\n  {left}, expected\n  {right}"
    if unpaired := got_rows[len(want_rows) :] or want_rows[len(got_rows) :]:
        return f"{counts}; the first without a partner is\n  {unpaired[0]}"
    return None


def _identical(got, want, ordered):
    """The usual case, settled without making a Python object of each value."""
    names = [str(index) for index in range(got.num_columns)]
    try:
        both = pa.concat_tables(
            [table.rename_columns(names) for table in (got, want)], promote_options="permissive"
        )
    except pa.ArrowException:
        return False
    halves = [both.slice(0, got.num_rows), both.slice(got.num_rows)]
    if not ordered:
        halves = [half.sort_by([(name, "ascending") for name in names]) for half in halves]
    return halves[0].equals(halves[1])


def _python_rows(table, ordered):
    listed = list(zip(*(column.to_pylist() for column in table.columns), strict=True))
    return listed if ordered else sorted(listed, key=_sort_key)


def _sort_key(row):
    # Floats are rounded and come last, so that their last digits cannot pair the wrong rows.
    exact = [(value is None, 0 if value is None or isinstance(value, float) else value) for value in row]
    return exact, [f"{value + 0.0:.6g}" for value in row if isinstance(value, float)]


def _close(left, right):
    if isinstance(left, float) and isinstance(right, float):
        both_nan = math.isnan(left) and math.isnan(right)
        return both_nan or math.isclose(left, right, rel_tol=1e-9, abs_tol=1e-7)
    return left == right

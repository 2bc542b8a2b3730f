"""Builds the project in tests/dbt with dbt-redshift, which `make test` installs in an environment apart."""

import json
import shutil
import subprocess
import sys
from datetime import date
from decimal import Decimal
from pathlib import Path

import pytest

import slicehouse
from support.clients import child_environment

DBT = Path(sys.prefix) / "dbt" / "bin" / "dbt"


def dbt(server, project, *arguments):
    environment = child_environment(server) | {"DO_NOT_TRACK": "1"}
    command = [DBT, *arguments, "--no-use-colors", "--profiles-dir", "."]
    done = subprocess.run(command, cwd=project, env=environment, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.skipif(not DBT.exists(), reason="needs dbt: run make test")
def test_a_project_builds_twice_and_documents_itself(tmp_path):
    project = shutil.copytree(Path(__file__).with_name("dbt"), tmp_path / "project")
    with slicehouse.serve(port=0) as server:
        assert "PASS=9 WARN=0 ERROR=0" in dbt(server, project, "build")
        # The incremental model must take up the later days, and leave the changed first one alone.
        seed = project / "seeds" / "orders.csv"
        seed.write_text(seed.read_text().replace("4.25", "40.00") + "5,cy,2024-01-02,1.00,true\n")
        assert "PASS=9 WARN=0 ERROR=0" in dbt(server, project, "build")
        dbt(server, project, "docs", "generate", "--no-compile")

        def rows(sql):
            return server.connection.sql(sql).fetchall()

        assert rows("select * from analytics.daily_sales order by day") == [
            (date(2024, 1, 1), Decimal("14.75")),
            (date(2024, 1, 2), Decimal("8.00")),
        ]
        assert rows("select * from analytics.best_customers order by 1") == [("ann",), ("o'neil",)]
        assert len(rows("select * from svv_tables where table_schema = 'analytics'")) == 5

    catalog = json.loads((project / "target" / "catalog.json").read_text())
    assert (catalog["errors"], len(catalog["nodes"])) == (None, 5)
    customers = catalog["nodes"]["model.shop.customers"]
    assert customers["metadata"]["comment"] == "Each customer's total"
    assert customers["columns"]["customer"]["comment"] == "The customer's name"
    design = [customers["stats"][name]["value"] for name in ("diststyle", "sortkey1")]
    assert design == ["KEY(customer)", "first_day"]

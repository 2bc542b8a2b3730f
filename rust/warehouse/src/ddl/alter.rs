//! ALTER TABLE.

use columnar::{Result, SqlType, bail, error};
use expr::cast::{CastMode, cast};
use sql::bind::Relation;
use sql::statement::{self, Alteration, Design, DistStyle, Sorting};
use storage::{Contents, Distribution};

use super::check_columns;
use super::design::apply_design;
use crate::catalog::{Kind, Object, check_encoding};
use crate::statement::Context;

impl Context<'_> {
    pub fn alter_table(&mut self, name: &[String], alterations: &[Alteration]) -> Result<()> {
        if alterations.len() > 1
            && !alterations
                .iter()
                .all(|alteration| matches!(alteration, Alteration::Design(_) | Alteration::ColumnEncoding(..)))
        {
            bail!(Programming, "only changes of encodings, distribution and sort key can share one ALTER TABLE");
        }
        for alteration in alterations {
            let object = &*self.relation(name)?;
            match alteration {
                Alteration::Owner => {}
                _ if let Some(external) = object.external() => {
                    self.alter_external_table(object, external.clone(), alteration)?
                }
                Alteration::Rename(to) if to.starts_with('#') && !object.is_temporary() => {
                    bail!(Programming, "a permanent table cannot take a name that starts with #")
                }
                Alteration::Rename(to) => self.rename(object, to)?,
                Alteration::RenameColumn(old, new) => self.rename_column(object, old, new)?,
                Alteration::AddColumn(column) => self.add_column(object, column)?,
                Alteration::DropColumn { name, cascade } => self.drop_column(object, name, *cascade)?,
                Alteration::ColumnType(column, ty) => self.resize_column(object, column, *ty)?,
                Alteration::ColumnEncoding(column, encoding) => self.change_encoding(object, column, encoding)?,
                Alteration::Design(design) => self.change_design(object, design)?,
                Alteration::AddConstraint(constraint) => self.add_constraint(object, constraint, false).map(drop)?,
                Alteration::DropConstraint { name, cascade } => self.drop_constraint(object, name, *cascade)?,
                Alteration::Append { source, ignore_extra, fill_target } => {
                    self.move_rows(object, &*self.relation(source)?, *ignore_extra, *fill_target)?
                }
                Alteration::AddExternalColumn(field) => {
                    columnar::unsupported!("a column of type {} in a table that is not external", field.hive_type())
                }
                _ => {
                    bail!(Programming, "\"{}\" is not an external table", object.name())
                }
            }
        }
        Ok(())
    }

    fn rename_column(&mut self, object: &Object, old: &str, new: &str) -> Result<()> {
        let position = object.definition.position(old)?;
        if object.definition.position(new).is_ok() {
            bail!(Programming, "column \"{new}\" of relation \"{}\" already exists", object.name());
        }
        let mut definition = object.definition.clone();
        definition.columns_mut().into_iter().for_each(|columns| columns[position].field.name = new.into());
        self.transaction.put(object.id, definition, object.contents());
        Ok(())
    }

    fn add_column(&mut self, object: &Object, written: &statement::ColumnDefinition) -> Result<()> {
        if written.dist_key || written.sort_key || written.identity.is_some() || !written.constraints.is_empty() {
            bail!(Programming, "an added column cannot be a DISTKEY, SORTKEY, IDENTITY or key column");
        } else if object.definition.position(&written.name).is_ok() {
            bail!(Programming, "column \"{}\" of relation \"{}\" already exists", written.name, object.name());
        }
        let mut column = self.column_of(written, object.hot()?.0.next_column_id)?;
        column.missing = self.default_value(&column)?.evaluate_constant()?;
        if column.not_null && column.missing.is_null() {
            bail!(Programming, "an added NOT NULL column needs a DEFAULT that is not NULL");
        }
        let changed = self.redesign(object, |table| {
            table.columns.push(column);
            table.next_column_id += 1;
            check_columns(table.columns.iter().map(|column| &column.field))
        });
        changed.map(drop)
    }

    fn drop_column(&mut self, object: &Object, name: &str, cascade: bool) -> Result<()> {
        let (table, position) = (object.hot()?.0, object.definition.position(name)?);
        if table.columns.len() == 1
            || table.distribution == Distribution::Key(position)
            || table.sort_key.columns.contains(&position)
        {
            bail!(
                Programming,
                "cannot drop column \"{name}\": it is the only column, the DISTKEY or part of the SORTKEY"
            );
        }
        self.drop_dependents(object, Some(table.columns[position].id), cascade)?;
        let mut table = self.transaction.get(object.id).as_deref().unwrap_or(object).hot()?.0.clone();
        table.columns.remove(position);
        let dist_key = if let Distribution::Key(column) = &mut table.distribution { Some(column) } else { None };
        table.sort_key.columns.iter_mut().chain(dist_key).for_each(|column| *column -= usize::from(*column > position));
        self.transaction.put(
            object.id,
            crate::catalog::Definition { kind: Kind::Table(table), ..object.definition.clone() },
            object.contents(),
        );
        Ok(())
    }

    fn resize_column(&mut self, object: &Object, name: &str, ty: SqlType) -> Result<()> {
        self.outside_block("ALTER COLUMN ... TYPE")?;
        let ((table, stored), position) = (object.hot()?, object.definition.position(name)?);
        let column = &table.columns[position];
        let keyed = table.constraints.iter().any(|constraint| constraint.columns.contains(&column.id));
        if !matches!(
            (column.field.ty, ty),
            (SqlType::Varchar(_), SqlType::Varchar(_)) | (SqlType::Varbyte(_), SqlType::Varbyte(_))
        ) {
            bail!(Programming, "ALTER COLUMN ... TYPE can only change the size of a VARCHAR column");
        } else if keyed
            || column.default.is_some()
            || matches!(column.encoding.as_deref(), Some("bytedict" | "runlength" | "text255" | "text32k"))
        {
            bail!(
                Programming,
                "cannot resize column \"{name}\": it has a default, a key constraint, or the encoding BYTEDICT, RUNLENGTH, TEXT255 or TEXT32K"
            );
        }
        if ty.length() < column.field.ty.length() {
            let scan = Relation::scan(stored.clone());
            let length = expr::library::call("octet_length", vec![scan.columns[position].1.expr()])?;
            let too_long = length.compare(expr::Comparison::Gt, expr::Expr::bigint(ty.length().unwrap_or(0).into()));
            let refuse = |_| Err(error!(Data, "cannot shorten column \"{name}\": a stored value is too long for {ty}"));
            let plan = scan.plan.filter(vec![too_long]);
            self.execute(&plan, |executor| executor.for_each(&plan, &[], &refuse))?;
        }
        let changed = self.redesign(object, |table| {
            table.columns[position].field.ty = ty;
            Ok(())
        });
        changed.map(drop)
    }

    fn change_encoding(&mut self, object: &Object, name: &str, encoding: &str) -> Result<()> {
        let (table, position) = (object.hot()?.0, object.definition.position(name)?);
        let encoding = check_encoding(encoding, table.columns[position].field.ty)?;
        if table.sort_key.interleaved {
            bail!(Programming, "the encodings of a table with an interleaved sort key cannot be changed");
        } else if encoding == table.encoding_name(position, object.is_temporary()) {
            bail!(Programming, "column \"{name}\" already has the encoding {encoding}");
        }
        let changed = self.redesign(object, |table| {
            (table.columns[position].encoding, table.auto_encoding) = (Some(encoding), false);
            Ok(())
        });
        changed.map(drop)
    }

    fn change_design(&mut self, object: &Object, design: &Design) -> Result<()> {
        let (table, stored) = object.hot()?;
        if table.sort_key.interleaved && (design.style.is_some() || design.dist_key.is_some() || design.encode_auto) {
            bail!(
                Programming,
                "the distribution and encodings of a table with an interleaved sort key cannot be changed"
            );
        } else if matches!(design.sort, Some(Sorting::Key { interleaved: true, .. })) {
            bail!(Programming, "a table cannot be altered to an interleaved sort key");
        } else if object.is_temporary() && matches!(design.style, Some(DistStyle::All | DistStyle::Even)) {
            bail!(Programming, "a temporary table cannot be altered to DISTSTYLE ALL or EVEN");
        }
        let changed = self.redesign(object, |changed| {
            // Former key columns keep showing the encoding that they had.
            if design.sort.is_some() && !changed.auto_encoding {
                table
                    .sort_key
                    .columns
                    .iter()
                    .for_each(|&position| _ = changed.columns[position].encoding.get_or_insert("raw".into()));
            }
            apply_design(changed, object.name(), design, stored.live_rows())?;
            let new_keys =
                changed.sort_key.columns.iter().filter(|position| !table.sort_key.columns.contains(position));
            new_keys.for_each(|&position| changed.columns[position].encoding = None);
            Ok(())
        });
        changed.map(drop)
    }

    /// ALTER TABLE APPEND.
    fn move_rows(&mut self, target: &Object, source: &Object, ignore_extra: bool, fill_target: bool) -> Result<()> {
        self.outside_block("ALTER TABLE APPEND")?;
        let ((to, _), (from, stored)) = (target.hot()?, source.hot()?);
        if target.is_temporary() || source.is_temporary() || target.id == source.id || ignore_extra && fill_target {
            bail!(
                Programming,
                "ALTER TABLE APPEND takes two different permanent tables, and at most one of IGNOREEXTRA and FILLTARGET"
            );
        }
        let keys = |table: &crate::catalog::TableDefinition| {
            let name = |position: usize| table.columns[position].field.name.clone();
            let style = (!table.auto_distribution).then(|| std::mem::discriminant(&table.distribution));
            let dist_key =
                if let Distribution::Key(position) = table.distribution { Some(name(position)) } else { None };
            (
                style,
                dist_key,
                table.sort_key.columns.iter().copied().map(name).collect::<Vec<_>>(),
                table.sort_key.interleaved,
            )
        };
        if keys(to) != keys(from) {
            bail!(Programming, "the tables of ALTER TABLE APPEND must have the same distribution and sort key");
        }
        if let Some(extra) =
            from.columns.iter().find(|column| !ignore_extra && target.definition.position(&column.field.name).is_err())
        {
            bail!(
                Programming,
                "column \"{}\" is only in the source table; add IGNOREEXTRA to leave it out",
                extra.field.name
            );
        }
        let destination =
            self.destination(self.transaction.get(target.id).ok_or_else(|| error!(Internal, "the target is gone"))?)?;
        let (scan, mut row) = (Relation::scan(stored.clone()), destination.target.defaults());
        for (position, column) in to.columns.iter().enumerate() {
            let name = &column.field.name;
            match source.definition.position(name) {
                Ok(other)
                    if (column.field.ty, column.not_null, to.encoding_name(position, false))
                        != (
                            from.columns[other].field.ty,
                            from.columns[other].not_null,
                            from.encoding_name(other, false),
                        ) =>
                {
                    bail!(
                        Programming,
                        "column \"{name}\" differs between the tables in its type, size, encoding or NOT NULL"
                    )
                }
                Ok(other) => row[position] = cast(scan.columns[other].1.expr(), column.field.ty, CastMode::Assign)?,
                Err(_) if fill_target || column.identity.is_some() => {}
                Err(_) => bail!(
                    Programming,
                    "column \"{name}\" is only in the target table; add FILLTARGET to give it its default"
                ),
            }
        }
        self.append(&destination, destination.target.rows(scan.plan, row))?;
        self.transaction.refill(source, Contents::default());
        Ok(())
    }
}

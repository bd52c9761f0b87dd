-- From format 2 to format 3.
ALTER TABLE engines ADD COLUMN prospect BLOB;
ALTER TABLE engines ADD COLUMN late_debt REAL NOT NULL DEFAULT 0;
ALTER TABLE engines ADD COLUMN late_since REAL;
ALTER TABLE engines ADD COLUMN late_due REAL;
CREATE TABLE late_cycles (
    engine INTEGER NOT NULL, cycle INTEGER NOT NULL, may_alert INTEGER NOT NULL, PRIMARY KEY (engine, cycle)
) STRICT, WITHOUT ROWID;
CREATE INDEX engines_by_late_due ON engines (late_due) WHERE late_due NOT NULL;
CREATE TABLE jobs (
    id         INTEGER PRIMARY KEY,
    engine     INTEGER NOT NULL,
    previous   INTEGER NOT NULL,
    newest     INTEGER NOT NULL,
    late       TEXT NOT NULL,
    new_cycles INTEGER NOT NULL,
    recorded   INTEGER NOT NULL
) STRICT;

-- From format 2 to format 3.

CREATE TABLE new_layouts (
    id INTEGER PRIMARY KEY, channels TEXT NOT NULL, applied TEXT, UNIQUE (channels, applied)
) STRICT;
INSERT INTO new_layouts SELECT id, channels, NULL FROM layouts;
DROP TABLE layouts;
ALTER TABLE new_layouts RENAME TO layouts;
ALTER TABLE steps ADD COLUMN applied TEXT;
-- `packed` is in predictions.py. Readings stay as they are, which is one of today's two forms.
CREATE TABLE templates (id INTEGER PRIMARY KEY, text TEXT NOT NULL UNIQUE) STRICT;
INSERT OR IGNORE INTO templates (text) SELECT packed(CAST(message AS BLOB), 0) FROM predictions;
ALTER TABLE predictions RENAME TO old_predictions;
CREATE TABLE predictions (
    id       INTEGER PRIMARY KEY,
    engine   INTEGER NOT NULL,
    life     INTEGER NOT NULL,
    cycle    INTEGER NOT NULL,
    issued   REAL NOT NULL,
    timely   INTEGER NOT NULL,
    template INTEGER NOT NULL,
    fleet    TEXT NOT NULL,
    name     TEXT NOT NULL,
    figures  BLOB NOT NULL
) STRICT;
-- Older formats do not say which predictions were imported, so the scorecard starts empty.
INSERT INTO predictions SELECT id, engine, life, cycle, issued, 0,
    (SELECT id FROM templates WHERE text = packed(bytes, 0)),
    packed(bytes, 1), packed(bytes, 2), packed(bytes, 3)
FROM (SELECT *, CAST(message AS BLOB) AS bytes FROM old_predictions);
DROP TABLE old_predictions;
CREATE INDEX predictions_by_engine ON predictions (engine, life);
CREATE TABLE scores (
    engine       INTEGER NOT NULL,
    life         INTEGER NOT NULL,
    fleet        TEXT NOT NULL,
    bundle       TEXT NOT NULL,
    newest       INTEGER,
    fate         TEXT NOT NULL,
    notice       INTEGER,
    false_alarm  INTEGER NOT NULL,
    held         INTEGER NOT NULL,
    failed_early INTEGER NOT NULL,
    outlived     INTEGER NOT NULL,
    undecided    INTEGER NOT NULL,
    promised     REAL NOT NULL,
    PRIMARY KEY (fleet, bundle, fate, engine, life)
) STRICT, WITHOUT ROWID;
CREATE INDEX scores_by_life ON scores (engine, life, newest);
CREATE INDEX stale_scores ON scores (engine, life) WHERE newest IS NULL;
CREATE TABLE series (
    id      INTEGER PRIMARY KEY,
    fleet   TEXT NOT NULL,
    bundle  TEXT NOT NULL,
    kind    TEXT NOT NULL,
    allowed REAL NOT NULL,
    UNIQUE (fleet, bundle, kind)
) STRICT;
CREATE TABLE trials (
    engine   INTEGER NOT NULL,
    life     INTEGER NOT NULL,
    series   INTEGER NOT NULL,
    cycle    INTEGER NOT NULL,
    until    REAL NOT NULL,
    position REAL NOT NULL,
    allowed  REAL NOT NULL,
    missed   REAL,
    PRIMARY KEY (engine, life, series, cycle)
) STRICT, WITHOUT ROWID;
CREATE INDEX misses ON trials (series, position, allowed, missed) WHERE missed NOT NULL;
-- Messages as they came while the store had an open loss, so that a restored one can take them too.
CREATE TABLE kept (
    id       INTEGER PRIMARY KEY,
    received REAL NOT NULL,
    topic    TEXT NOT NULL,
    payload  BLOB NOT NULL,
    retained INTEGER NOT NULL,
    waiting  INTEGER NOT NULL  -- 1 until this store has taken it
) STRICT;
CREATE INDEX kept_waiting ON kept (id) WHERE waiting;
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
    held       TEXT NOT NULL,
    past       INTEGER NOT NULL,
    recorded   INTEGER NOT NULL,
    shelved    INTEGER
) STRICT;
CREATE INDEX jobs_by_engine ON jobs (engine);

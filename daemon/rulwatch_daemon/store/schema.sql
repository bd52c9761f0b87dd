-- The newest format. A change here needs a script in migrations/, and a new FORMAT in migration.py.
-- Times are Unix seconds. A `message` is the JSON that was published or received (messages.py).

-- What is true now -------------------------------------------------------------------------------

CREATE TABLE engines (
    id          INTEGER PRIMARY KEY AUTOINCREMENT,
    fleet       TEXT NOT NULL,
    name        TEXT NOT NULL,
    status      TEXT NOT NULL DEFAULT 'running',  -- running, parked, retired or moved
    moved_to    INTEGER,                          -- the engine that left this name, if one did
    life        INTEGER NOT NULL DEFAULT 1,
    first_cycle INTEGER NOT NULL DEFAULT 1,       -- the number that this life starts from
    earliest    INTEGER,                          -- lowest and highest cycle stored in this life
    newest      INTEGER,
    heard       REAL NOT NULL,                    -- when it last reported
    heard_online REAL NOT NULL,                   -- `heard`, in meta's `online_seconds`
    consecutive_rejections INTEGER NOT NULL DEFAULT 0,
    recent_unusable INTEGER NOT NULL DEFAULT 0,   -- a bit for each recent cycle, set if unusable
    calm_cycles INTEGER NOT NULL DEFAULT 0,       -- towards clearing low_rul
    stale       INTEGER NOT NULL DEFAULT 0,       -- not judged since bundle or thresholds changed
    lower       REAL,                             -- of `prediction`, to sort by
    prediction  TEXT,                             -- the newest message of this life
    drift       BLOB,                             -- at the newest cycle: float32 for each of meta's `sensors`
    outdated    INTEGER NOT NULL DEFAULT 0,       -- of `prediction`, to sort by
    rejections  INTEGER NOT NULL DEFAULT 0,       -- all that `consecutive_rejections` ever counted
    behind      INTEGER NOT NULL DEFAULT 0,       -- cycles after the newest could not be used
    anomaly_countdown INTEGER NOT NULL DEFAULT 0, -- usable cycles until a critical anomaly clears
    sound_for   TEXT,  -- JSON: for how many cycles each sensor in data_quality is sound again
    label       TEXT,                             -- this life's value of a field like `serial`
    first_step  INTEGER,                          -- the step that is this life's first cycle
    counter     INTEGER,                          -- the latest value of `cycle_from`, in ticks
    sampled     REAL NOT NULL DEFAULT 0,          -- when a sample was last taken
    sample_time INTEGER,                          -- the latest time that one gave, in ticks
    prospect    BLOB,                             -- with `prediction`, if it has dates: prospect.py
    late_debt   REAL NOT NULL DEFAULT 0,          -- cycles taken in again for late ones, not paid off
    late_since  REAL,                             -- when the first of its `late_cycles` came
    late_due    REAL,                             -- when they are taken in, if no more come
    UNIQUE (fleet, name)
) STRICT;
CREATE INDEX stale_engines ON engines (id) WHERE stale;

-- The latest revision of each kind of alert. It is open unless its state is 'cleared'.
CREATE TABLE alerts (
    engine   INTEGER NOT NULL,
    kind     TEXT NOT NULL,
    state    TEXT NOT NULL,
    severity TEXT NOT NULL,
    message  TEXT NOT NULL,
    PRIMARY KEY (engine, kind)
) STRICT;

-- Cycles that cannot be used yet, as they were sent, so that a new mapping can read them afresh.
CREATE TABLE quarantine (
    id       INTEGER PRIMARY KEY AUTOINCREMENT,
    engine   INTEGER NOT NULL,
    life     INTEGER,           -- once it is known
    cycle    INTEGER,
    reason   TEXT NOT NULL,
    received REAL NOT NULL,
    follows  INTEGER NOT NULL,  -- the id of the last cycle stored before it came
    form     INTEGER NOT NULL,  -- how far `message` has been read: see `Form` in cycle.py
    checksum INTEGER NOT NULL,  -- of `message`, to find a repeat among cycles that have no number
    message  TEXT NOT NULL,
    rejections INTEGER NOT NULL DEFAULT 0  -- its engine's, before it came
) STRICT;
CREATE INDEX quarantine_by_engine ON quarantine (engine, reason, cycle, checksum);
CREATE INDEX large_held ON quarantine (length(message)) WHERE length(message) > 16384;

-- Late cycles that are stored, and set aside until they are taken in together: see core/forecast.py.
CREATE TABLE late_cycles (
    engine INTEGER NOT NULL, cycle INTEGER NOT NULL, may_alert INTEGER NOT NULL, PRIMARY KEY (engine, cycle)
) STRICT, WITHOUT ROWID;
CREATE INDEX engines_by_late_due ON engines (late_due) WHERE late_due NOT NULL;

-- Predictions that a transaction had no time for: see `Job` in unpredicted.py.
CREATE TABLE jobs (
    id         INTEGER PRIMARY KEY,
    engine     INTEGER NOT NULL,
    previous   INTEGER NOT NULL,
    newest     INTEGER NOT NULL,
    late       TEXT NOT NULL,  -- JSON: pairs of `cycle` and `may_alert`
    new_cycles INTEGER NOT NULL,
    held       TEXT NOT NULL,  -- JSON: a list of cycles
    past       INTEGER NOT NULL,
    recorded   INTEGER NOT NULL,
    shelved    INTEGER         -- its life, if it waits for a bundle that predicts RUL
) STRICT;
CREATE INDEX jobs_by_engine ON jobs (engine);

-- What has been folded of the samples of each open or recent step.
CREATE TABLE steps (
    engine   INTEGER NOT NULL,
    step     INTEGER NOT NULL,  -- the time or the counter, divided by `cycle_step`
    changed  REAL NOT NULL,     -- when it last took a sample
    waiting_since REAL,         -- when it took the first sample that is in no cycle yet
    due      REAL,              -- when it closes if no later step begins; null once closed
    closings INTEGER NOT NULL,
    closed_as BLOB,             -- the readings of its last usable cycle, in `layout`
    layout   TEXT NOT NULL,     -- JSON: the channels of `fold`, each with its rule
    fold     TEXT NOT NULL,     -- see open_cycle.py
    applied  TEXT,              -- as in `layouts`
    PRIMARY KEY (engine, step)
) STRICT;
CREATE INDEX steps_by_due ON steps (due) WHERE due NOT NULL;

-- JSON of the aliases and values of each Sparkplug device, and of its node, whose `device` is empty.
CREATE TABLE sparkplug (
    node TEXT NOT NULL, device TEXT NOT NULL, state TEXT NOT NULL, PRIMARY KEY (node, device)
) STRICT;

-- The last message that was committed under each of MQTT's 65,535 packet ids.
CREATE TABLE packets (id INTEGER PRIMARY KEY, digest BLOB NOT NULL) STRICT;

-- The kinds of event that each output wants. MQTT gets them all, from the store's first day.
CREATE TABLE subscriptions (kind TEXT, output TEXT, PRIMARY KEY (kind, output)) STRICT, WITHOUT ROWID;
INSERT INTO subscriptions SELECT value, 'mqtt' FROM json_each('["prediction", "alert", "rejection", "response"]');

-- The events that each output has not provably delivered.
CREATE TABLE outbox (
    id         INTEGER PRIMARY KEY AUTOINCREMENT,
    output     TEXT NOT NULL,
    kind       TEXT NOT NULL,
    fleet      TEXT,             -- with `engine`, the name at the time; null if it is about none
    engine     TEXT,
    alert_kind TEXT,
    message    TEXT NOT NULL,    -- empty if the last prediction or alert is withdrawn
    latest     INTEGER NOT NULL  -- whether it replaces the last one, as a late cycle's does not
) STRICT;
CREATE INDEX outbox_alerts ON outbox (id) WHERE kind = 'alert';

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

-- JSON values. `policy`: bundle, cap, sensors, confidence, thresholds and `columns` in force.
-- `online_seconds`: ever spent online. `filters`: what the broker's session is subscribed to.
-- `step`: the `cycle_step` in which `first_step` and `steps` count.
-- `revisions`: after a loss or a restore, the number that alerts' revisions go on from.
-- `mark`, `checkpoint`: see writer.py. `loss`, `settled`, `damaged`: see losses.py.
-- `notify_salt`, and `notify:...` for each destination: see outputs/notify/.
-- `kept_bytes`: the size of `kept`.
-- `session`: the broker and client id that have one. `packet_id`: of the last sample committed.
-- `turned_away`: the first engine for which `max_engines` left no room.
CREATE TABLE meta (key TEXT PRIMARY KEY, value TEXT NOT NULL) STRICT;

-- The record, which only grows -------------------------------------------------------------------

-- Each list of channels that cycles were ever stored with.
CREATE TABLE layouts (
    id       INTEGER PRIMARY KEY,
    channels TEXT NOT NULL,  -- JSON
    applied  TEXT,           -- null for a bundle's; else JSON of the `columns` that gave any names
    UNIQUE (channels, applied)
) STRICT;

CREATE TABLE cycles (
    id         INTEGER PRIMARY KEY,
    engine     INTEGER NOT NULL,
    life       INTEGER NOT NULL,
    cycle      INTEGER NOT NULL,
    time       TEXT,
    received   REAL NOT NULL,
    layout     INTEGER NOT NULL,
    readings   BLOB NOT NULL,  -- float64 for each channel of the layout, NaN if missing: packing.py
    unread     TEXT,           -- JSON of the fields that matched no channel
    superseded REAL,           -- when it was amended, voided or handed to another life
    life_stated INTEGER,       -- 1 if the cycle itself said which life it is of
    checksum   INTEGER NOT NULL DEFAULT 0  -- see checksums.py
) STRICT;
CREATE INDEX cycles_by_engine ON cycles (engine, cycle);

-- The wordings that predictions share, with a gap for each name and figure: see packing.py.
CREATE TABLE templates (id INTEGER PRIMARY KEY, text TEXT NOT NULL UNIQUE) STRICT;

-- A cycle can have several: the one with the highest id is the latest word on it.
CREATE TABLE predictions (
    id       INTEGER PRIMARY KEY,
    engine   INTEGER NOT NULL,
    life     INTEGER NOT NULL,
    cycle    INTEGER NOT NULL,
    issued   REAL NOT NULL,
    timely   INTEGER NOT NULL,  -- published as its cycle came in, and so to be scored
    template INTEGER NOT NULL,  -- filled with the next three, it gives the message
    fleet    TEXT NOT NULL,
    name     TEXT NOT NULL,
    figures  BLOB NOT NULL
) STRICT;
CREATE INDEX predictions_by_engine ON predictions (engine, life);

-- What `rulwatch history` shows besides cycles and predictions. Events to deliver are in `outbox`.
CREATE TABLE events (
    id      INTEGER PRIMARY KEY,
    engine  INTEGER NOT NULL,
    life    INTEGER NOT NULL,
    at      REAL NOT NULL,
    kind    TEXT NOT NULL,  -- alert, rejection or command
    message TEXT NOT NULL
) STRICT;
CREATE INDEX events_by_engine ON events (engine);
CREATE INDEX alerts_by_id ON events (json_extract(message, '$.id')) WHERE kind = 'alert';

CREATE TABLE ended_lives (
    engine      INTEGER NOT NULL,
    life        INTEGER NOT NULL,
    first_cycle INTEGER NOT NULL,
    ended       REAL NOT NULL,
    outcome     TEXT NOT NULL,  -- failed or removed
    PRIMARY KEY (engine, life)
) STRICT;

-- By name, because a retained command comes back on the topic where it was left.
CREATE TABLE commands (
    fleet    TEXT NOT NULL,
    name     TEXT NOT NULL,
    id       TEXT NOT NULL,
    message  TEXT NOT NULL,
    response TEXT NOT NULL,
    PRIMARY KEY (fleet, name, id)
) STRICT;

-- The scorecard ----------------------------------------------------------------------------------

-- How a life turned out, as far as it was predicted in one fleet by one bundle. It outlasts `prune`.
CREATE TABLE scores (
    engine       INTEGER NOT NULL,
    life         INTEGER NOT NULL,
    fleet        TEXT NOT NULL,
    bundle       TEXT NOT NULL,
    newest       INTEGER,           -- the highest cycle taken into account; null after a straggler
    fate         TEXT NOT NULL,     -- see `Fate` in scores.py
    notice       INTEGER,           -- cycles from low_rul to failure, if it was `warned`
    false_alarm  INTEGER NOT NULL,
    held         INTEGER NOT NULL,  -- this and the next three count predictions, by their outcome
    failed_early INTEGER NOT NULL,
    outlived     INTEGER NOT NULL,
    undecided    INTEGER NOT NULL,
    promised     REAL NOT NULL,     -- the sum of the confidences of those that are decided
    PRIMARY KEY (fleet, bundle, fate, engine, life)
) STRICT, WITHOUT ROWID;
CREATE INDEX scores_by_life ON scores (engine, life, newest);
CREATE INDEX stale_scores ON scores (engine, life) WHERE newest IS NULL;

-- Trials are tested in series: see core/trials.py.
CREATE TABLE series (
    id      INTEGER PRIMARY KEY,
    fleet   TEXT NOT NULL,
    bundle  TEXT NOT NULL,
    kind    TEXT NOT NULL,  -- the check: lower, risk or upper
    allowed REAL NOT NULL,  -- the sum over all the trials that it has begun
    UNIQUE (fleet, bundle, kind)
) STRICT;

CREATE TABLE trials (
    engine   INTEGER NOT NULL,
    life     INTEGER NOT NULL,
    series   INTEGER NOT NULL,
    cycle    INTEGER NOT NULL,  -- of the prediction that is tried
    until    REAL NOT NULL,     -- the cycle that it promised
    position REAL NOT NULL,     -- the series' `allowed` before it began
    allowed  REAL NOT NULL,     -- the probability of a miss, if the prediction is right
    missed   REAL,              -- when it was found to have missed
    PRIMARY KEY (engine, life, series, cycle)
) STRICT, WITHOUT ROWID;
CREATE INDEX misses ON trials (series, position, allowed, missed) WHERE missed NOT NULL;

-- The outbox holds events for any output, where it held MQTT's topics. Some names get plainer.

ALTER TABLE engines RENAME heard_watch TO heard_online;
ALTER TABLE engines RENAME strikes TO consecutive_rejections;
ALTER TABLE engines RENAME troubles TO recent_unusable;
ALTER TABLE quarantine RENAME own TO form;
UPDATE meta SET key = 'online_seconds' WHERE key = 'watch';

CREATE TABLE subscriptions (kind TEXT, output TEXT, PRIMARY KEY (kind, output)) STRICT, WITHOUT ROWID;
INSERT INTO subscriptions SELECT value, 'mqtt' FROM json_each('["prediction", "alert", "rejection", "response"]');

ALTER TABLE outbox RENAME TO old_outbox;
CREATE TABLE outbox (
    id INTEGER PRIMARY KEY AUTOINCREMENT, output TEXT NOT NULL, kind TEXT NOT NULL, fleet TEXT,
    engine TEXT, alert_kind TEXT, message TEXT NOT NULL, latest INTEGER NOT NULL
) STRICT;
-- A prefix can have any number of levels, so a topic is read from its end: PREFIX/north/17/rejected,
-- or PREFIX/north/17/alert/silent. PREFIX/daemon/NAME/rejected is about no engine.
WITH split AS (
    SELECT *, '[' || replace(json_quote(topic), '/', '","') || ']' AS levels,
        message GLOB '{"reason":"bad_topic"*' AS no_engine
    FROM old_outbox
)
INSERT INTO outbox SELECT id, 'mqtt',
    iif(kind != 'notice', kind, iif(topic GLOB '*/response', 'response', 'rejection')),
    iif(no_engine, NULL, json_extract(levels, iif(kind = 'alert', '$[#-4]', '$[#-3]'))),
    iif(no_engine, NULL, json_extract(levels, iif(kind = 'alert', '$[#-3]', '$[#-2]'))),
    iif(kind = 'alert', json_extract(levels, '$[#-1]'), NULL), message, retain
FROM split;
DROP TABLE old_outbox;
CREATE INDEX outbox_alerts ON outbox (id) WHERE kind = 'alert';

ALTER TABLE quarantine ADD rejections INTEGER NOT NULL DEFAULT 0;
CREATE INDEX large_held ON quarantine (length(message)) WHERE length(message) > 16384;
ALTER TABLE cycles ADD life_stated INTEGER;
ALTER TABLE engines ADD outdated INTEGER NOT NULL DEFAULT 0;
ALTER TABLE engines ADD rejections INTEGER NOT NULL DEFAULT 0;
ALTER TABLE engines ADD behind INTEGER NOT NULL DEFAULT 0;
ALTER TABLE engines ADD anomaly_countdown INTEGER NOT NULL DEFAULT 0;
ALTER TABLE engines ADD sound_for TEXT;
ALTER TABLE engines ADD label TEXT;
ALTER TABLE engines ADD first_step INTEGER;
ALTER TABLE engines ADD counter INTEGER;
ALTER TABLE engines ADD sampled REAL NOT NULL DEFAULT 0;
ALTER TABLE engines ADD sample_time INTEGER;
CREATE TABLE steps (
    engine   INTEGER NOT NULL,
    step     INTEGER NOT NULL,
    changed  REAL NOT NULL,
    waiting_since REAL,
    due      REAL,
    closings INTEGER NOT NULL,
    closed_as BLOB,
    layout   TEXT NOT NULL,
    fold     TEXT NOT NULL,
    PRIMARY KEY (engine, step)
) STRICT;
CREATE INDEX steps_by_due ON steps (due) WHERE due NOT NULL;
CREATE TABLE sparkplug (
    node TEXT NOT NULL, device TEXT NOT NULL, state TEXT NOT NULL, PRIMARY KEY (node, device)
) STRICT;
-- The prediction of an engine whose cycles are being rejected says so, and goes out again.
UPDATE engines SET behind = 1, outdated = 1,
    prediction = json_set(prediction, '$.outdated', json('true'), '$.revised', json('true'))
WHERE consecutive_rejections >= 3 AND prediction IS NOT NULL;
INSERT INTO outbox SELECT NULL, 'mqtt', 'prediction', fleet, name, NULL, prediction, 1
FROM engines WHERE outdated;

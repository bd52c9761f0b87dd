-- From format 2 to format 3.

CREATE TABLE new_layouts (
    id INTEGER PRIMARY KEY, channels TEXT NOT NULL, applied TEXT, UNIQUE (channels, applied)
) STRICT;
INSERT INTO new_layouts SELECT id, channels, NULL FROM layouts;
DROP TABLE layouts;
ALTER TABLE new_layouts RENAME TO layouts;
ALTER TABLE steps ADD COLUMN applied TEXT;

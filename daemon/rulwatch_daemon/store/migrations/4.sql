-- Each cycle gets a checksum. The function `checksum` is in migration.py.

ALTER TABLE cycles ADD COLUMN checksum INTEGER NOT NULL DEFAULT 0;
UPDATE cycles
SET checksum = checksum(engine, life, cycle, CAST(time AS BLOB), received, layout, readings);

"""The words that tables and messages share: for engine, cycle and time, and for no reading."""

import re

NUMBERED = "(id|no|nr|num|number|name|serial|serialnumber)?"
_ZONE = "(utc|gmt|local)?"

# Patterns for the `spelling` of a name, from the surest to the vaguest.
ENGINE_SPELLINGS = (
    "engine",
    f"(engine|unit){NUMBERED}|esn",
    f"(asset|machine|equipment|device|pump|motor|turbine){NUMBERED}|serial(no|number)?",
)
CYCLE_SPELLINGS = ("cycle", f"(time|timein|flight)?cycles?{NUMBERED}|cycletime|csn")
DATE_SPELLINGS = (f"date{_ZONE}", "day")
TIME_SPELLINGS = ("time", f"{_ZONE}(time|t?stamp|timestamp|datetime|ts){_ZONE}", *DATE_SPELLINGS)

MISSING = {
    *("", "-", "--", "?", "na", "n/a", "<na>", "nan", "null", "none"),
    *("#n/a", "#div/0!", "#name?", "#null!", "#num!", "#ref!", "#value!"),  # a formula that failed
}

TAG_PATH = re.compile(r"(.+)[./\\:]([^./\\:]+)")  # `Line.P7.flow` is the flow of `Line.P7`

BAD_QUALITY = re.compile(r"(?i)\W*(bad|uncertain|questionable|invalid|false).*")
CLASSIC_GOOD = 192  # the lowest good quality of classic OPC. In OPC UA, 0 is good.
UA_UNCERTAIN = 0x4000_0000  # the lowest status of OPC UA that is not good

# A number is a time since 1970 in whichever of these units puts it between 1979 and 2128.
UNITS_IN_A_SECOND = (1, 1e3, 1e6, 1e9)
EARLIEST, LATEST = 3e8, 5e9

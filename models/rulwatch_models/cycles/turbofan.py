"""All that the project knows about NASA's C-MAPSS turbofan in particular."""

from collections.abc import Mapping

from rulwatch_models.cycles.channels import Channels

CHANNELS = Channels(
    settings=("setting_1", "setting_2", "setting_3"),
    sensors=(
        *("T2", "T24", "T30", "T50", "P2", "P15", "P30", "Nf", "Nc", "epr", "Ps30"),
        *("phi", "NRf", "NRc", "BPR", "farB", "htBleed", "Nf_dmd", "PCNfR_dmd", "W31", "W32"),
    ),
)

# These barely move with wear. Both papers leave them out, and so do many copies of the data.
IDLE_SENSORS = ("T2", "P2", "P15", "epr", "farB", "Nf_dmd", "PCNfR_dmd")

# The other sensors' least and greatest readings in NASA's four training files, rounded outwards.
# They span all six operating conditions.
RANGES = {
    "T24": (535, 646),
    "T30": (1242, 1617),
    "T50": (1023, 1442),
    "P30": (136, 571),
    "Nf": (1914, 2389),
    "Nc": (7984, 9245),
    "Ps30": (36, 49),
    "phi": (128, 538),
    "NRf": (2027, 2391),
    "NRc": (7845, 8294),
    "BPR": (8.1, 11.1),
    "htBleed": (302, 400),
    "W31": (10.1, 39.9),
    "W32": (6, 24),
}

SUBSETS = ("FD001", "FD002", "FD003", "FD004")

# What the paper that introduced the data calls each channel, beside its symbol.
_DESCRIPTIONS = {
    "setting_1": ("altitude", "alt"),
    "setting_2": ("Mach", "Mach number"),
    "setting_3": ("TRA", "throttle resolver angle"),
    "T2": ("total temperature at fan inlet", "fan inlet temperature"),
    "T24": ("total temperature at LPC outlet", "LPC outlet temperature"),
    "T30": ("total temperature at HPC outlet", "HPC outlet temperature"),
    "T50": ("total temperature at LPT outlet", "LPT outlet temperature"),
    "P2": ("pressure at fan inlet", "fan inlet pressure"),
    "P15": ("total pressure in bypass duct", "bypass duct pressure"),
    "P30": ("total pressure at HPC outlet", "HPC outlet pressure"),
    "Nf": ("physical fan speed",),
    "Nc": ("physical core speed",),
    "epr": ("engine pressure ratio",),
    "Ps30": ("static pressure at HPC outlet", "HPC outlet static pressure"),
    "phi": ("ratio of fuel flow to Ps30",),
    "NRf": ("corrected fan speed",),
    "NRc": ("corrected core speed",),
    "BPR": ("bypass ratio",),
    "farB": ("burner fuel air ratio",),
    "htBleed": ("bleed enthalpy",),
    "Nf_dmd": ("demanded fan speed",),
    "PCNfR_dmd": ("demanded corrected fan speed",),
    "W31": ("HPT coolant bleed",),
    "W32": ("LPT coolant bleed",),
}

# Another name of a channel -> the channel.
ALIASES = {alias: name for name, aliases in _DESCRIPTIONS.items() for alias in aliases} | {
    f"sensor_{number}": name for number, name in enumerate(CHANNELS.sensors, start=1)
}

# NASA's files have no header. This is the one they would have.
HEADER = ("engine", "cycle", *CHANNELS.names)


def reads_like(typical: Mapping[str, float]) -> bool:
    """Whether a machine's typical readings, by sensor, are this turbofan's.

    Names cannot tell: a pump may well call its sensors `sensor_1` to `sensor_21` too.
    """
    return all(
        name in typical and low <= typical[name] <= high for name, (low, high) in RANGES.items()
    )


def describes(channels: Channels) -> bool:
    """Whether these are the channels that the reader gives to a table of the real turbofan.

    A few of its names prove nothing: `T2`, `P2` and `Nf` alone are just three sensors.
    """
    return channels == CHANNELS


def has_names_for(channels: Channels) -> bool:
    """Whether each of these channels has one of the turbofan's names, and so also its aliases."""
    return set(channels.names) <= set(CHANNELS.names)

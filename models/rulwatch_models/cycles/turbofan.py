"""All that the project knows about NASA's C-MAPSS turbofan in particular."""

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


def describes(channels: Channels) -> bool:
    """Whether these are this turbofan's channels, all or some."""
    return set(channels.names) <= set(CHANNELS.names)

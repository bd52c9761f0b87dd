"""All that the project knows about NASA's C-MAPSS turbofan in particular."""

from rulwatch_models.channels import Channels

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

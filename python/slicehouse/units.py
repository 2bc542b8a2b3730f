"""Short spellings of quantities, for people to read."""


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def duration(seconds: float) -> str:
    if seconds < 0.99995:
        return f"{seconds * 1e3:.1f} ms"
    if seconds < 59.995:
        return f"{seconds:.2f} s"
    return "{} min {} s".format(*divmod(round(seconds), 60))


def byte_size(count: int) -> str:
    """Use powers of 1000, as Spectrum's price does."""
    if count < 1000:
        return f"{count} B"
    size, units = count / 1000, ["kB", "MB", "GB", "TB"]
    while size >= 999.95 and len(units) > 1:
        size, units = size / 1000, units[1:]
    return f"{size:,.1f} {units[0]}"


def dollars(amount: float) -> str:
    if amount == 0 or amount >= 0.1:
        return f"${amount:,.2f}"
    return f"${amount:.6f}" if amount >= 0.000001 else "<$0.000001"

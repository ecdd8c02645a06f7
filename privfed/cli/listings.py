"""`privfed methods`."""

from privfed.cli.output import AsJson, print_json, print_table


def methods(as_json: AsJson = False) -> None:
    """List the methods, with their privacy levels, variants and messages."""
    from privfed.methods.registry import METHODS, levels_of, variants_of

    listed = [
        {"name": name, "levels": levels_of(name), "variants": variants_of(name), "sends": kind.sends}
        for name, kind in METHODS.items()
    ]
    if as_json:
        print_json({"methods": listed})
    else:
        rows = [(m["name"], ", ".join(m["levels"]), ", ".join(m["variants"]), m["sends"]) for m in listed]
        print_table(("method", "privacy", "variants", "sends"), rows)

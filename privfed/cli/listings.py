"""`privfed methods` and `privfed attacks`."""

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


def attacks(as_json: AsJson = False) -> None:
    """List the attacks that `privfed run --attack` takes, with the messages that they read."""
    from privfed.threats.registry import ATTACKS

    listed = [
        {
            "name": name,
            "observers": kind.observers,
            "reads": [own.__name__ for own in kind.reads],
            "default": kind.by_default,
        }
        for name, kind in ATTACKS.items()
    ]
    if as_json:
        print_json({"attacks": listed})
    else:
        rows = [
            (
                name,
                ", ".join(kind.observers),
                ", ".join(own.__name__ for own in kind.reads) or "–",
                "yes" if kind.by_default else "no",
            )
            for name, kind in ATTACKS.items()
        ]
        print_table(("attack", "observers", "reads", "by default"), rows)

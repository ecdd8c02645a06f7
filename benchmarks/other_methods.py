"""FedDistr, CRFed and FedL2G with default settings on digits."""

from harness import runs, show


def main() -> None:
    two_classes = {"partition": "classes"}
    for title, settings in (
        ("", {}),
        (", no diffusion", {"generator": "mean"}),
        (", null prompts", {"inversion_steps": 0}),
    ):
        show(f"two classes each: feddistr{title}", runs("feddistr", settings=settings, **two_classes))
    show("two classes each: feddistr, record, ε = 3", runs("feddistr", privacy="record", epsilons=3, **two_classes))
    show("the public split alone", runs("public"))
    for method in ("feddistr", "crfed", "fedl2g", "fedproto", "feddistill", "fedhe", "fedir"):
        show(f"{method}, no DP", runs(method))
        for level, epsilon in (("record", 8), ("record", 3), ("client", 3)):
            show(f"{method}, {level}, ε = {epsilon}", runs(method, privacy=level, epsilons=epsilon))


if __name__ == "__main__":
    main()

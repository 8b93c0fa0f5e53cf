"""What a paper calls each attack, such as PGD-40."""

from collections import Counter
from collections.abc import Iterable

from rayprobe.attacks.stock import PGD
from rayprobe.plugging.choices import parse

_NAMES = {
    "fgsm": "FGSM",
    "deepfool": "DeepFool",
    "ddn": "DDN",
    "best": "Best",
    "strong": "Strong",
    "transfer": "Transfer",
}


def paper_names(labels: Iterable[str]) -> dict[str, str]:
    """By label. Those that would share a name are numbered."""
    names = {label: _paper_name(label) for label in labels}
    totals = Counter(names.values())
    seen: Counter[str] = Counter()
    for label, name in names.items():
        seen[name] += 1
        if totals[name] > 1:
            names[label] = f"{name} ({seen[name]})"
    return names


def _paper_name(label: str) -> str:
    name, _, text = label.partition(":")
    if name == "pgd":
        attack = PGD(**parse(text))
        restarts = f"×{attack.restarts}" if attack.restarts > 1 else ""
        return f"PGD-{attack.steps}{restarts}"
    if name in ("foolbox", "torchattacks"):
        return str(parse(text).get("attack", name))
    return _NAMES.get(name, name.removeprefix("foolbox.").removeprefix("torchattacks."))

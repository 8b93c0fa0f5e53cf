"""The names of a model's classes."""

import gzip
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from rayprobe.common.errors import RayprobeError

Synonyms = Sequence[Sequence[str]]

# The WordNet identifiers of ImageNet-1k, one per line, in the order of the logits.
_SYNSETS = Path(__file__).with_name("imagenet_synsets.txt.gz")
_LANDMARKS = {0: "tench", 1: "goldfish", 497: "church", 701: "parachute", 998: "ear"}


def read_class_names(path: str | Path) -> list[str]:
    """The lines of a text file, in the order of the logits."""
    try:
        text = Path(str(path)).expanduser().read_text(encoding="utf-8-sig")
    except OSError as error:
        raise RayprobeError(f"Cannot read the class names in {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise RayprobeError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    names = [line.strip() for line in text.splitlines() if line.strip()]
    if len(names) < 2:
        raise RayprobeError(f"{path} must name at least two classes, one per line.")
    return names


def with_synsets(synonyms: Synonyms) -> Synonyms:
    """Adds ImageNet's synsets, if the names show that these are its classes in its order."""
    first = len(synonyms) - 1000  # Models from TensorFlow start with a class for the background.
    if first not in (0, 1):
        return synonyms
    if any(folded(synonyms[first + index][0]) != name for index, name in _LANDMARKS.items()):
        return synonyms
    synsets = gzip.decompress(_SYNSETS.read_bytes()).decode().split()
    named = zip(synonyms[first:], synsets, strict=True)
    return [*synonyms[:first], *([*names, synset] for names, synset in named)]


def aliases(synonyms: Synonyms) -> dict[str, int]:
    """Further names that only one class has. An alias wins, so a shared one would mislabel."""
    owners = defaultdict(set)
    for index, names in enumerate(synonyms):
        for name in names:
            owners[folded(name)].add(index)
    return {
        name: index
        for index, names in enumerate(synonyms)
        for name in names[1:]
        if len(owners[folded(name)]) == 1
    }


def folded(name: str) -> str:
    """A name as rayprobe compares it: without case, accent encoding or the kind of separator."""
    return re.sub(r"[\s_-]+", " ", unicodedata.normalize("NFKC", name).casefold()).strip()
